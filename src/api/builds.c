#include <inttypes.h>

#include "api/routes.h"
#include "core/template/builder_jobs.h"
#include "dockerfile/context.h"

static int route_create(Call *call, Error *err)
{
    AUTO_JSON json_t *request = NULL;
    AUTO(build_job_unref_pointer) BuildJob *job = NULL;
    int r = call_read_json(call, &request, err);
    if (r == 0)
        r = build_jobs_add(call->core, &call->caller, request, &job, err);
    return r < 0 ? r : call_answer_json(call, 201, build_job_describe(job));
}

static int route_list(Call *call, Error *err)
{
    int r = call_check_parameters(call, TEXTS("limit", "cursor"), err);
    return r < 0 ? r : call_answer_page(call, "builds", "created id", build_jobs_list(&call->caller), err);
}

static int route_describe(Call *call, Error *err)
{
    AUTO(build_job_unref_pointer) BuildJob *job = NULL;
    int r = build_jobs_find(&call->caller, call->names[0], &job, err);
    return r < 0 ? r : call_answer_json(call, 200, build_job_describe(job));
}

static int route_delete(Call *call, Error *err)
{
    AUTO(build_job_unref_pointer) BuildJob *job = NULL;
    int r = build_jobs_find(&call->caller, call->names[0], &job, err);
    if (r < 0)
        return r;
    build_job_delete(job);
    return call_answer_json(call, 204, NULL);
}

static int receive_context(void *call, int file, Error *err)
{
    return call_copy_body(call, file, CONTEXT_SIZE_LIMIT, err);
}

static int route_put_context(Call *call, Error *err)
{
    AUTO(build_job_unref_pointer) BuildJob *job = NULL;
    int r = build_jobs_find(&call->caller, call->names[0], &job, err);
    if (r == 0)
        r = build_job_put_context(job, call->socket, receive_context, call, err);
    return r < 0 ? r : call_answer_json(call, 204, NULL);
}

static int send_text(void *call, Reader text)
{
    return call_send_chunk(call, text);
}

static int route_log(Call *call, Error *err)
{
    AUTO(build_job_unref_pointer) BuildJob *job = NULL;
    LogReading reading = {.client = call->socket, .take = send_text, .context = call};
    int r = call_check_parameters(call, TEXTS("offset", "follow"), err);
    if (r == 0)
        r = call_parameter_number(call, "offset", INT64_MAX, &reading.offset, err);
    if (r == 0)
        r = call_parameter_flag(call, "follow", &reading.follows, err);
    if (r == 0)
        r = build_jobs_find(&call->caller, call->names[0], &job, err);
    if (r < 0)
        return r;

    reading.offset = build_log_clamp(build_job_log(job), reading.offset);
    AUTO_FREE char *field = text_format("Cordon-Offset: %" PRIu64 "\r\n", reading.offset);
    /* If the client has gone, the reading notices. */
    (void)call_start_chunks(call, 200, "text/plain; charset=utf-8", field);
    if (build_job_read_log(job, &reading) == 0)
        (void)call_end_chunks(call);
    return 0;
}

const Route build_routes[] = {
    {"POST", "/v1/builds", ROLE_USER, ROUTE_OPERATION, route_create, NULL},
    {"GET", "/v1/builds", ROLE_VIEWER, 0, route_list, NULL},
    {"GET", "/v1/builds/*", ROLE_VIEWER, 0, route_describe, NULL},
    {"DELETE", "/v1/builds/*", ROLE_USER, 0, route_delete, NULL},
    {"PUT", "/v1/builds/*/context", ROLE_USER, 0, route_put_context, NULL},
    {"GET", "/v1/builds/*/log", ROLE_USER, 0, route_log, NULL},
    {0},
};
