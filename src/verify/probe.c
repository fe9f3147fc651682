#include "verify/probe.h"

#include "probe_text.h"

void probe_add_step(json_t *attempt, const char *const *words)
{
    json_t *step = json_array();
    for (; *words; words++)
        json_array_append_new(step, json_string(*words));
    json_array_append_new(attempt, step);
}

const json_t *probe_answers(const json_t *report, size_t attempt)
{
    return json_array_get(json_object_get(report, "answers"), attempt);
}

const char *probe_got(const json_t *answers, size_t step)
{
    return json_text_or(json_array_get(answers, step), "got", "");
}

const char *probe_fault(const json_t *answers)
{
    for (size_t i = 0; i < json_array_size(answers); i++)
        if (!json_text_or(json_array_get(answers, i), "got", NULL))
            return json_text_or(json_array_get(answers, i), "broken", "it gave no answer");
    return NULL;
}

json_t *probe_find_report(const char *output, const json_t *attempts)
{
    const char *line = strstr(output, "\n{\"kernel\"");
    AUTO_JSON json_t *report = line ? json_loads(line, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(attempts); i++)
        if (!json_is_array(probe_answers(report, i)) ||
            json_array_size(probe_answers(report, i)) != json_array_size(json_array_get(attempts, i)))
            return NULL;
    return TAKE(report);
}

int probe_run(Rig *rig, const ProbePlace *place, const json_t *attempts, json_t **ret, Error *err)
{
    AUTO(text_list_done) TextList words = {0};
    if (place->sandbox) {
        text_list_add_all(&words, TEXTS("exec", place->sandbox->id, "--user", "root", "--"));
    } else if (place->launcher) {
        text_list_add_all(&words, TEXTS("/bin/sh", "-c"));
        text_list_add_format(&words, "%s \"$@\"", place->launcher);
        text_list_add(&words, "sh");
    }
    text_list_add_all(&words, TEXTS("python3", "-I", "-S", "-c", PROBE_TEXT));

    AUTO_FREE char *input = json_dumps(attempts, JSON_COMPACT | JSON_ENSURE_ASCII);
    const RigCommand command = {.arguments = (const char *const *)words.items,
                                .environment = place->environment,
                                .input = input,
                                .timeout_s = place->timeout_s};
    AUTO(rig_output_done) RigOutput output = {0};
    const int r =
        place->sandbox ? rig_cordon(rig, &command, &output, err) : rig_run(rig, &command, &output, err);
    if (r < 0)
        return r;
    json_t *report = probe_find_report(buffer_text(&output.out), attempts);
    if (!report)
        return rig_output_failure(&output, "the probe gave no report, and", err);
    *ret = report;
    return 0;
}
