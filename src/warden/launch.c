#include "warden/launch.h"

#include "channel/host_protocol.h"
#include "channel/message.h"

static const size_t string_offsets[] = {
    offsetof(Launch, driver),
    offsetof(Launch, machine.sandbox),
    offsetof(Launch, machine.directory),
    offsetof(Launch, machine.template),
    offsetof(Launch, machine.guest),
    offsetof(Launch, machine.kernel),
    offsetof(Launch, machine.modules),
    offsetof(Launch, machine.snapshot),
    offsetof(Launch, policy),
    offsetof(Launch, spool),
    offsetof(Launch, trust),
    offsetof(Launch, proxies.https_proxy),
    offsetof(Launch, proxies.http_proxy),
    offsetof(Launch, proxies.no_proxy),
    offsetof(Launch, root_pem),
    offsetof(Launch, root_hash_name),
    offsetof(Launch, ledger),
    offsetof(Launch, lease),
    offsetof(Launch, node_ports),
    offsetof(Launch, machine.volumes),
};

static const char **string_at(Launch *launch, size_t index)
{
    return (const char **)(void *)((char *)launch + string_offsets[index]);
}

static void add_shape(Buffer *out, const Shape *shape)
{
    buffer_add_u32(out, shape->cpus);
    buffer_add_u64(out, shape->memory);
    buffer_add_u64(out, shape->disk);
    buffer_add_u64(out, shape->disk_bandwidth);
    buffer_add_u64(out, shape->disk_iops);
    buffer_add_u64(out, shape->pids);
}

static void read_shape(Reader *reader, Shape *shape)
{
    shape->cpus = reader_u32(reader);
    shape->memory = reader_u64(reader);
    shape->disk = reader_u64(reader);
    shape->disk_bandwidth = reader_u64(reader);
    shape->disk_iops = reader_u64(reader);
    shape->pids = reader_u64(reader);
}

int launch_encode(const Launch *launch, Buffer *out)
{
    Launch copy = *launch;
    buffer_add_string(out, host_protocol);
    for (size_t i = 0; i < COUNT_OF(string_offsets); i++)
        buffer_add_string(out, *string_at(&copy, i) ? *string_at(&copy, i) : "");
    add_shape(out, &launch->machine.shape);
    add_shape(out, &launch->machine.asked);
    buffer_add_u16(out, launch->own_port);
    buffer_add_u16(out, launch->dashboard_port);
    buffer_add_u8(out, launch->proxies.resolves);
    return buffer_status(out);
}

int launch_decode(Reader reader, Launch *ret, Error *err)
{
    const int r = host_protocol_check(reader_string(&reader), err);
    if (r < 0)
        return r;
    Launch launch = {.machine = {.memory = -1, .console = -1}};
    for (size_t i = 0; i < COUNT_OF(string_offsets); i++)
        *string_at(&launch, i) = reader_string(&reader);
    read_shape(&reader, &launch.machine.shape);
    read_shape(&reader, &launch.machine.asked);
    launch.own_port = reader_u16(&reader);
    launch.dashboard_port = reader_u16(&reader);
    const uint8_t resolves = reader_u8(&reader);
    launch.proxies.resolves = resolves;
    if (reader_finish(&reader) < 0 || resolves > 1)
        return error_set(err, -EBADMSG, "cordond's instructions are malformed");
    *ret = launch;
    return 0;
}

void usage_encode(const Usage *usage, Buffer *out)
{
    const uint64_t numbers[] = {usage->cpu_ms,      usage->memory,    usage->disk,    usage->clients,
                                usage->connections, usage->bytes_out, usage->bytes_in};
    buffer_add_u8(out, usage->paused);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_add_u64(out, numbers[i]);
}

int usage_decode(Reader reader, Usage *ret)
{
    Usage usage = {.paused = reader_u8(&reader)};
    uint64_t *const numbers[] = {&usage.cpu_ms,      &usage.memory,    &usage.disk,    &usage.clients,
                                 &usage.connections, &usage.bytes_out, &usage.bytes_in};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = reader_u64(&reader);
    if (reader.failed)
        return -EBADMSG;
    *ret = usage;
    return 0;
}

int launch_report(int r, const Error *err)
{
    AUTO(buffer_done) Buffer payload = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (r < 0) {
        buffer_add(&payload, err->message, strlen(err->message) + 1);
        buffer_add_u8(&payload, (uint8_t)-r);
    }
    return message_send(WARDEN_SERVER_FD, r < 0 ? MESSAGE_FAILED : MESSAGE_READY, buffer_reader(&payload),
                        -1);
}
