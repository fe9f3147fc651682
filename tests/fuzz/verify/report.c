/* Whatever a sandbox prints as the probe's report, it hides no crossing, and stays text in every report. */
#include "verify/report.h"
#include "target.h"
#include "verify/probe.h"
#include "verify/trial_verdict.h"

static size_t count_markup(const Buffer *page)
{
    size_t count = 0;
    for (size_t i = 0; i < buffer_length(page); i++) {
        const uint8_t byte = buffer_data(page)[i];
        REQUIRE(byte >= ' ' || byte == '\n');
        count += byte == '<' || byte == '>' || byte == '"';
    }
    return count;
}

/* Returns how much markup the reports have. */
static size_t publish(const json_t *answers, const char *kernel)
{
    AUTO(results_free_pointer) Results *results = results_new();
    Result *result = section_add(results_section(results, "walls", "Walls", NULL), "check", "It holds");
    results_set_guest_kernel(results, kernel);
    trial_judge(&(Trial){0}, &(Observation){.answers = answers, .crossed = true}, result);
    REQUIRE(results_exit_status(results) == 1);
    Result *other = section_add(results_section(results, "walls", "Walls", NULL), "other", "It holds");
    trial_judge_control(&(Trial){0}, &(Observation){.answers = answers}, "", other);

    AUTO_JSON json_t *run = results_to_json(results);
    REQUIRE(run);
    AUTO(buffer_done) Buffer page = buffer_with_limit(1 << 20);
    report_terminal(run, 80, false, true, &page);
    (void)count_markup(&page);
    buffer_clear(&page);
    report_junit(run, &page);
    report_html(run, &page);
    REQUIRE(buffer_status(&page) == 0);
    return count_markup(&page);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *output = text_copy_part((const char *)data, size);
    AUTO_JSON json_t *attempts = json_pack("[[[][]]]");
    AUTO_JSON json_t *report = probe_find_report(output, attempts);
    if (!report)
        return 0;
    REQUIRE(json_array_size(probe_answers(report, 0)) == 2);
    REQUIRE(publish(probe_answers(report, 0), json_text_or(report, "kernel", "")) == publish(NULL, "6"));
    return 0;
}
