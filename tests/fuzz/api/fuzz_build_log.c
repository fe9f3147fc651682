/* What a build's step prints cannot drive a terminal, or pass for a line of Cordon's own. */
#include "base/text.h"
#include "core/template/builder_log.h"
#include "target.h"

static int check_lines(void *context, Reader text)
{
    size_t *total = context;
    *total += text.left;
    while (text.left > 0) {
        const uint8_t *end = memchr(text.next, '\n', text.left);
        REQUIRE(end && end - text.next >= 4 && memcmp(text.next, "  | ", 4) == 0);
        for (uint8_t byte; (byte = reader_u8(&text)) != '\n';)
            REQUIRE((byte >= ' ' && byte != 0x7f) || byte == '\t');
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(build_log_done) BuildLog log;
    build_log_init(&log);
    build_log_add_output(&log, reader_of(data, size / 2));
    build_log_add_output(&log, reader_of(data + size / 2, size - size / 2));
    /* Long inputs are slow to mutate, so this one stands for the line that grows most when it is escaped. */
    for (size_t i = 0; size == 4 && memcmp(data, "\xff\xff\x80\x80", 4) == 0 && i < 2048; i++)
        build_log_add_output(&log, reader_of(data, size));
    build_log_flush(&log);
    build_log_end(&log);
    size_t total = 0;
    REQUIRE(build_log_read(&log, &(LogReading){.client = -1, .take = check_lines, .context = &total}) == 0);
    REQUIRE(total == buffer_length(&log.text));
    return 0;
}
