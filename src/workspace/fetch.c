#include "workspace/fetch.h"

#include <sys/statfs.h>

#include "base/text.h"
#include "workspace/content.h"

bool fetch_wants(const Change *change)
{
    return change->may_be_tracking || (change->status == STATUS_PENDING && change->entry.kind == ENTRY_FILE);
}

uint64_t fetch_room(int directory)
{
    struct statfs space;
    if (fstatfs(directory, &space) < 0 || space.f_blocks == 0)
        return FETCH_MAX_BYTES;
    return MIN(FETCH_MAX_BYTES, space.f_bavail * (uint64_t)space.f_bsize / 10 * 9);
}

int fetch_start(Fetch *fetch, Stream *stream, int root, const Changes *changes, Error *err)
{
    *fetch = (Fetch){.stream = stream, .limit = fetch_room(root)};
    fetch->budget = fetch->limit;

    for (size_t i = 0; i < changes->count; i++) {
        if (fetch_wants(&changes->items[i])) {
            stream_write_entry(stream, &changes->items[i].entry);
            fetch->count++;
        }
    }
    stream_write_end(stream);
    return stream_flush(stream, err);
}

int fetch_next(Fetch *fetch, Change *change, int fd, Error *err)
{
    AUTO(entry_done) Entry sent = {0};
    int r = stream_read_entry(fetch->stream, &sent, err);
    if (r < 0)
        return r;
    if (r == 0 || !text_equal(sent.path, change->entry.path))
        return error_set(err, -EBADMSG, "the sandbox did not send %.200s", change->entry.path);

    Receipt receipt = {.torn = true};
    if (sent.kind == ENTRY_FILE)
        r = content_receive(fetch->stream, &sent, fd, &fetch->budget, &receipt, err);
    if (r == -EFBIG)
        return error_set(err, r, "the changes come to more than %s, the limit for this disk",
                         size_text(fetch->limit).text);
    if (r < 0)
        return r;

    if (fd < 0 || receipt.write_error < 0)
        change_fail(change, fd < 0 ? fd : receipt.write_error);
    else if (receipt.torn)
        change_refuse(change, REASON_UNSTEADY);
    else
        change->entry.size = sent.size;
    return 0;
}
