#include "driver/qmp.h"

#include "base/json.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/unix_socket.h"

#define PATIENCE_MS 60000
#define REASON_LIMIT 400

void monitor_done(Monitor *monitor)
{
    fd_close(&monitor->fd);
    buffer_done(&monitor->received);
}

static int send_command(Monitor *monitor, const char *command, const char *arguments, int fd, Error *err)
{
    AUTO_FREE char *line = text_format("{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments);
    monitor->unanswered++;
    int r = unix_send(monitor->fd, &(struct iovec){line, strlen(line)}, 1, &fd, fd >= 0);
    return r < 0 ? error_set(err, r, "QEMU has ended") : 0;
}

int monitor_send(Monitor *monitor, const char *command, const char *arguments, Error *err)
{
    return send_command(monitor, command, arguments ? arguments : "{}", -1, err);
}

int monitor_send_fd(Monitor *monitor, const char *name, int fd, Error *err)
{
    AUTO_FREE char *arguments = text_format("{\"fdname\":\"%s\"}", name);
    return send_command(monitor, "getfd", arguments, fd, err);
}

static int receive(Monitor *monitor, uint64_t deadline, json_t **ret, Error *err)
{
    Buffer *received = &monitor->received;
    const uint8_t *newline = NULL;
    while (!(newline = memchr(buffer_data(received), '\n', buffer_length(received)))) {
        uint8_t chunk[4096];
        const ssize_t got = unix_receive_by(monitor->fd, chunk, sizeof chunk, deadline);
        if (got == -ETIMEDOUT)
            return error_set(err, -ETIMEDOUT, "QEMU does not answer");
        if (got <= 0 || buffer_add(received, chunk, (size_t)got) < 0)
            return error_set(err, -EPIPE, got <= 0 ? "QEMU has ended" : "QEMU's answer is too long");
    }
    size_t length = (size_t)(newline - buffer_data(received)) + 1;
    *ret = json_loadb((const char *)buffer_data(received), length, 0, NULL);
    buffer_consume(received, length);
    return *ret ? 0 : error_set(err, -EBADMSG, "QEMU's answer is not JSON");
}

static int explain_refusal(const json_t *refusal, Error *err)
{
    const char *reason = json_text_or(refusal, "desc", "?");
    char printable[REASON_LIMIT];
    text_escape(printable, sizeof printable, reason, strlen(reason));
    return error_set(err, -EIO, "QEMU refused a command: %s", printable);
}

int monitor_wait(Monitor *monitor, bool migration, Error *err)
{
    const uint64_t deadline = clock_now_ms() + PATIENCE_MS;
    while (monitor->unanswered > 0 || migration) {
        AUTO_JSON json_t *message = NULL;
        int r = receive(monitor, deadline, &message, err);
        if (r < 0)
            return r;

        const json_t *refusal = json_object_get(message, "error");
        if ((refusal || json_object_get(message, "return")) && monitor->unanswered > 0)
            monitor->unanswered--;
        if (refusal)
            return explain_refusal(refusal, err);
        if (!text_equal(json_text_or(message, "event", ""), "MIGRATION"))
            continue;
        const char *status = json_text_or(json_object_get(message, "data"), "status", "");
        if (text_equal(status, "failed"))
            return error_set(err, -EIO, "QEMU could not save or load the machine's state");
        migration = migration && !text_equal(status, "completed");
    }
    return 0;
}
