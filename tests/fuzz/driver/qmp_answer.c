/*
 * Whatever QEMU's monitor says, the wait ends; it succeeds only if there were answers enough, and a failure
 * is a printable line. The input's length chooses how many commands were sent, and whether a migration is
 * awaited.
 */
#include "base/text.h"
#include "base/unix_socket.h"
#include "driver/qmp.h"
#include "target.h"

static size_t count_lines(const uint8_t *bytes, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += bytes[i] == '\n';
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const bool migration = size % 2;
    const size_t commands = 1 + size / 2 % 3;
    AUTO(monitor_done) Monitor monitor = MONITOR_EMPTY;
    AUTO_CLOSE int theirs = -1;
    REQUIRE(unix_pair(SOCK_STREAM, &monitor.fd, &theirs, NULL) == 0);
    REQUIRE(send(theirs, data, size, MSG_DONTWAIT) >= 0 && shutdown(theirs, SHUT_WR) == 0);
    for (size_t i = 0; i < commands; i++)
        REQUIRE(monitor_send(&monitor, "stop", NULL, NULL) == 0);

    Error err = {0};
    const int r = monitor_wait(&monitor, migration, &err);
    REQUIRE(monitor.unanswered <= commands && commands - monitor.unanswered <= count_lines(data, size));
    if (r == 0) {
        /* JSON can spell a word with escapes. */
        REQUIRE(monitor.unanswered == 0);
        REQUIRE(!migration || memmem(data, size, "\"completed\"", 11) || memchr(data, '\\', size));
        return 0;
    }
    REQUIRE(r != -ETIMEDOUT && strstr(err.message, "QEMU") && text_is_utf8(err.message));
    for (const char *at = err.message; *at; at++)
        REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
    return 0;
}
