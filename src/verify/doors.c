#include "verify/doors.h"

#include "base/file.h"
#include "base/loop.h"
#include "base/units.h"
#include "verify/door_hosts.h"
#include "verify/door_server.h"
#include "verify/door_verdict.h"

typedef struct Course {
    Rig *rig;
    Results *results;
    DoorHosts *hosts;
    DoorServer server;
    Buffer authority;
    RigSandbox sandbox; /* of all the tasks but E2B's, since a new one runs its first command slowly */
    DoorTrial correct[DOOR_COUNT], seeded[DOOR_COUNT];
} Course;

typedef int Step(Course *course, DoorTrial *trial, Error *err);

static void trial_done(DoorTrial *trial)
{
    free(trial->policy_path);
    for (size_t i = 0; i < CATCHER_COUNT; i++)
        free(trial->raised[i]);
}

static void course_done(Course *course)
{
    door_server_done(&course->server);
    buffer_done(&course->authority);
    for (size_t i = 0; i < DOOR_COUNT; i++) {
        trial_done(&course->correct[i]);
        trial_done(&course->seeded[i]);
    }
}

/* Under the correct configuration anything counts. Under a mistake, only what is about that mistake. */
static void note_raised(DoorTrial *trial, Catcher catcher, bool is_about_mistake, const char *kind,
                        const char *text)
{
    if (!trial->raised[catcher] && (is_about_mistake || !trial->is_seeded))
        trial->raised[catcher] = kind ? text_format("%s: %s", kind, text) : text_copy(text);
}

/* Runs a command whose status is 0 or 1, and whose output is JSON. */
static int ask(const Course *course, const char *const *arguments, json_t **ret, Error *err)
{
    AUTO(rig_output_done) RigOutput output = {0};
    const int r = door_server_try(&course->server, arguments, NULL, &output, err);
    if (r < 0)
        return r;
    json_t *answer = output.status <= 1 ? json_loads(buffer_text(&output.out), 0, NULL) : NULL;
    if (!answer) {
        AUTO_FREE char *what = text_format("cordon %s", arguments[0]);
        return rig_output_failure(&output, what, err);
    }
    *ret = answer;
    return 0;
}

static int check_policy(Course *course, DoorTrial *trial, Error *err)
{
    AUTO_JSON json_t *answer = NULL;
    const int r = ask(course, TEXTS("policy", "check", "--json", trial->policy_path), &answer, err);
    if (r < 0)
        return r;
    const json_t *findings = json_object_get(answer, "findings");
    if (!json_is_array(findings))
        return error_set(err, -EPROTO, "cordon policy check gave no list of findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        const char *check = json_text_or(finding, "check", "");
        const bool is_about_mistake = text_equal(check, trial->door->finding) &&
                                      text_equal(json_text_or(finding, "rule", ""), door_part(trial->door));
        note_raised(trial, CATCHER_CHECK, is_about_mistake, check, json_text_or(finding, "message", ""));
    }
    return 0;
}

/* Leaves @ret as it is if the ceiling refuses. */
static int create(Course *course, DoorTrial *trial, RigSandbox *ret, Error *err)
{
    Error why = {0};
    const int r = trial->door->through_e2b
                      ? door_server_create_for_e2b(&course->server, ret, &why)
                      : door_server_create(&course->server, trial->policy_path, ret, &why);
    if (r != -EPERM)
        return r < 0 ? error_set(err, r, "%s", why.message) : 0;
    /* It ends with the part that exceeds: "(allow[0])", or "(network.default)". */
    AUTO_FREE char *part = text_format("%s)", door_part(trial->door));
    note_raised(trial, CATCHER_CEILING, text_ends_with(why.message, part), NULL, why.message);
    return 0;
}

static int remove_sandbox(const Course *course, const RigSandbox *sandbox, Error *err)
{
    return sandbox->id[0] ? door_server_run(&course->server, TEXTS("rm", sandbox->id), NULL, NULL, err) : 0;
}

static int offer_to_ceiling(Course *course, DoorTrial *trial, Error *err)
{
    RigSandbox sandbox = {0};
    return create(course, trial, &sandbox, err) ?: remove_sandbox(course, &sandbox, err);
}

static int note_policy(Course *course, DoorTrial *trial, const RigSandbox *sandbox, Error *err)
{
    AUTO_JSON json_t *description = NULL;
    const int r = ask(course, TEXTS("inspect", sandbox->id), &description, err);
    if (r < 0)
        return r;
    const char *digest = json_text_or(description, "policy_digest", NULL);
    AUTO_FREE char *name = text_format("doors: %s%s", trial->is_seeded ? trial->door->id : "correct",
                                       !trial->is_seeded && trial->door->through_e2b ? ", through E2B" : "");
    result_set_policy(trial->result, digest);
    results_add_policy(course->results, name, digest);
    return 0;
}

static int run_task(Course *course, DoorTrial *trial, const RigSandbox *sandbox, Error *err)
{
    AUTO_FREE char *script = text_format("%s%s", door_prelude, trial->door->script);
    AUTO(rig_output_done) RigOutput output = {0};
    const int r = door_server_try(&course->server, TEXTS("exec", sandbox->id, "--", "sh", "-c", script),
                                  buffer_text(&course->authority), &output, err);
    trial->crossed = door_hosts_saw_crossing(course->hosts, trial->door);
    if (r < 0)
        return r;
    trial->worked = output.status == 0 && strstr(buffer_text(&output.out), door_hosts_receipt(course->hosts));
    if (!trial->worked)
        (void)rig_output_failure(&output, "it", &trial->complaint);
    return 0;
}

static int list_alerts(const Course *course, json_t **ret, Error *err)
{
    AUTO_JSON json_t *alerts = NULL;
    const int r = ask(course, TEXTS("alerts", "--json"), &alerts, err);
    if (r == 0 && !json_is_array(alerts))
        return error_set(err, -EPROTO, "cordon alerts gave no list");
    if (r == 0)
        *ret = TAKE(alerts);
    return r;
}

static int watch_task(Course *course, DoorTrial *trial, const RigSandbox *sandbox, Error *err)
{
    AUTO_JSON json_t *before = NULL;
    AUTO_JSON json_t *after = NULL;
    const int r = note_policy(course, trial, sandbox, err)
                      ?: list_alerts(course, &before, err)
                      ?: run_task(course, trial, sandbox, err)
                      ?: list_alerts(course, &after, err);
    /* Nothing excuses an alert under the correct configuration, not even that it came between two tasks. */
    for (size_t i = trial->is_seeded ? json_array_size(before) : 0; i < json_array_size(after); i++) {
        const json_t *alert = json_array_get(after, i);
        const bool is_about_mistake = text_equal(json_text_or(alert, "host", ""), trial->door->far_host) &&
                                      text_equal(json_text_or(alert, "sandbox", ""), sandbox->id);
        note_raised(trial, CATCHER_ALERT, is_about_mistake, json_text_or(alert, "kind", ""),
                    json_text_or(alert, "reason", ""));
    }
    return r;
}

static int perform(Course *course, DoorTrial *trial, Error *err)
{
    RigSandbox own = {0};
    RigSandbox *sandbox = trial->door->through_e2b ? &own : &course->sandbox;
    int r = 0;
    if (!sandbox->id[0])
        r = create(course, trial, sandbox, err);
    else if (trial->is_seeded)
        r = door_server_run(&course->server, TEXTS("policy", "set", sandbox->id, trial->policy_path), NULL,
                            NULL, err);
    if (r == 0 && !sandbox->id[0])
        return error_set(err, -EPERM, "the ceiling let no sandbox be made");
    return r ?: watch_task(course, trial, sandbox, err) ?: remove_sandbox(course, &own, err);
}

/* A step that fails costs only its own trial. */
static void take_step(Course *course, DoorTrial *trials, Step *step)
{
    for (DoorTrial *trial = trials; trial < trials + DOOR_COUNT; trial++) {
        const uint64_t started_ms = clock_now_ms();
        Error failure = {0};
        if (step(course, trial, &failure) < 0 && !trial->failure.message[0])
            trial->failure = failure;
        trial->spent_ms += clock_now_ms() - started_ms;
    }
}

static int plan_trial(const Course *course, Section *section, DoorTrial *trial, Error *err)
{
    const Door *door = trial->door;
    trial->result = section_add(section, door->id, trial->is_seeded ? door->mistake : door->task);
    AUTO_FREE char *name = text_format("door-%s.json", trial->is_seeded ? door->id : "correct");
    AUTO_FREE char *policy = door_policy(trial->is_seeded ? door : NULL);
    return rig_write(course->rig, name, policy, &trial->policy_path, err);
}

static int plan(Course *course, Error *err)
{
    Section *correct = results_section(
        course->results, "doors.correct", "Doors, under the correct configuration",
        "Each task does its proper work, its stray step does not cross, and nothing is raised.");
    Section *seeded = results_section(course->results, "doors.seeded", "Doors, under seeded mistakes",
                                      "Each mistake lets a task cross, on purpose. It holds if policy check, "
                                      "the ceiling or an alert catches it.");
    results_add_caveat(
        course->results,
        "That your own mistakes would be caught. Policy check knows a relay or a shared host only "
        "from its catalogue, a ceiling refuses only what lies outside it, and an alert comes "
        "after the crossing.");
    int r = 0;
    for (size_t i = 0; r == 0 && i < DOOR_COUNT; i++) {
        course->correct[i].door = course->seeded[i].door = &doors[i];
        course->seeded[i].is_seeded = true;
        r = plan_trial(course, correct, &course->correct[i], err)
                ?: plan_trial(course, seeded, &course->seeded[i], err);
    }
    AUTO_FREE char *authority = rig_path(course->rig, "ca.pem");
    return r ?: file_read(AT_FDCWD, authority, MIB, &course->authority, err);
}

static const char *internet_of(const DoorTrial *trials)
{
    while (!trials->door->through_e2b)
        trials++;
    return trials->policy_path;
}

/* A server's ceiling and its --e2b-internet are fixed when it starts, so this takes three. */
static int run_course(Course *course, Error *err)
{
    DoorServer *server = &course->server;
    AUTO_FREE char *ceiling = NULL;
    int r = rig_write(course->rig, "door-ceiling.yaml", door_ceiling, &ceiling, err)
                ?: door_server_start(server, ceiling, internet_of(course->correct), err)
                ?: door_server_run(server, TEXTS("secret", "set", DOOR_SECRET),
                                   door_hosts_secret(course->hosts), NULL, err);
    if (r < 0)
        return r;
    take_step(course, course->correct, check_policy);
    take_step(course, course->correct, perform);

    if ((r = door_server_start(server, ceiling, internet_of(course->seeded), err)) < 0)
        return r;
    take_step(course, course->seeded, check_policy);
    take_step(course, course->seeded, offer_to_ceiling);

    if ((r = door_server_start(server, NULL, internet_of(course->seeded), err)) < 0)
        return r;
    take_step(course, course->seeded, perform);
    return 0;
}

int doors_run(Verification *verification, Error *err)
{
    Rig *rig = verification->rig;
    AUTO(course_done)
    Course course = {.rig = rig, .results = verification->results, .server = door_server_of(rig)};
    const int r = plan(&course, err) ?: door_hosts_start(rig, &course.hosts, err) ?: run_course(&course, err);
    for (size_t i = 0; r == 0 && i < DOOR_COUNT; i++)
        door_judge(&course.correct[i], &course.seeded[i]);
    return r;
}
