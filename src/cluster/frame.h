/*
 * What an API server and a worker say to each other. After FRAME_HELLO, a link carries one visit at a time:
 * FRAME_OPEN, the worker's answer to that, and if it accepts, the bytes of one HTTP exchange in both
 * directions until each side has sent FRAME_CLOSE. A client's bytes are only ever inside FRAME_DATA.
 *
 * A frame is its type in one byte, the length of its payload in four, and that payload.
 */
#pragma once

#include "base/buffer.h"

#define FRAME_HEADER_SIZE 5
#define FRAME_PAYLOAD_LIMIT ((size_t)8 << 20)

/* Nodes that differ in this refuse each other, by FRAME_HELLO and FRAME_DECLINE, which never change. */
extern const char peer_protocol[];

typedef enum FrameType {
    FRAME_HELLO = 1, /* JSON: peer_protocol, as the "version" */
    FRAME_OPEN,      /* JSON: who calls, and any sandbox that the worker must have */
    FRAME_ACCEPT,
    FRAME_DECLINE, /* why. Nothing of the request has been sent, so it can go elsewhere */
    FRAME_DATA,
    FRAME_END,   /* a half-close */
    FRAME_CLOSE, /* one byte: whether the client's connection can carry another request */
} FrameType;

typedef struct Frame {
    FrameType type;
    Reader payload;
} Frame;

void frame_write(Buffer *out, FrameType type, Reader payload);
/* Takes a frame from @input and returns 1, or returns 0 if it is not all there. Fails with -EBADMSG. */
int frame_read(Reader *input, Frame *ret);
