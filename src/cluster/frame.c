#include "cluster/frame.h"

#include <errno.h>

const char peer_protocol[] = "cordon-peer-1";

void frame_write(Buffer *out, FrameType type, Reader payload)
{
    buffer_reserve(out, FRAME_HEADER_SIZE + payload.left);
    buffer_add_u8(out, (uint8_t)type);
    buffer_add_u32(out, (uint32_t)payload.left);
    if (payload.left > 0)
        buffer_add(out, payload.next, payload.left);
}

int frame_read(Reader *input, Frame *ret)
{
    if (input->left < FRAME_HEADER_SIZE)
        return 0;
    Reader rest = *input;
    const uint8_t type = reader_u8(&rest);
    const size_t length = reader_u32(&rest);
    if (type < FRAME_HELLO || type > FRAME_CLOSE || length > FRAME_PAYLOAD_LIMIT)
        return -EBADMSG;
    if (rest.left < length)
        return 0;
    *ret = (Frame){type, reader_part(&rest, length)};
    *input = rest;
    return 1;
}
