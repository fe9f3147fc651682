/*
 * cordon-warden, started by cordond:
 *
 *   run SANDBOX      owns one running sandbox: its machine, its gateway and its connections
 *   snapshot NAME    boots a template and saves its boot snapshot
 *   save SANDBOX     saves the disk of one that is stopped, to what its Launch names as the snapshot
 *   purge DIRECTORY  deletes what a sandbox has left
 *
 * The first three read a Launch from descriptor 3, and answer there with MESSAGE_READY or MESSAGE_FAILED.
 */
#include <signal.h>

#include "base/log.h"
#include "base/text.h"
#include "channel/message.h"
#include "warden/console.h"
#include "warden/purge.h"
#include "warden/storage.h"
#include "warden/warden.h"

static int purge(const char *path)
{
    Error err = {0};
    AUTO_CLOSE int directory = sandbox_directory_lock(path, &err);
    int r = directory < 0 ? directory : sandbox_directory_purge(directory, path, &err);
    if (r < 0 && directory != -ENOENT) {
        log_line("%s", err.message);
        return 1;
    }
    return 0;
}

static int answer(int r, const Error *err)
{
    (void)launch_report(r, err);
    return r < 0;
}

static int save_stopped(const Driver *driver, const MachineSpec *spec, Error *err)
{
    AUTO_CLOSE int lock = sandbox_directory_lock(spec->directory, err);
    int r = lock < 0 ? lock : storage_save(driver, spec, NULL, spec->snapshot, SAVE_DISK, err);
    if (r == 0)
        r = saved_commit(spec->snapshot, driver, err);
    if (r < 0)
        saved_discard(spec->snapshot);
    return r;
}

static int launch(const char *mode)
{
    Error err = {0};
    AUTO(message_done) Message message = MESSAGE_EMPTY;
    Launch launch = {0};
    int r = message_receive(WARDEN_SERVER_FD, MESSAGE_LIMIT, &message);
    r = r == 0 && message.type == MESSAGE_LAUNCH
            ? launch_decode(buffer_reader(&message.payload), &launch, &err)
            : error_errno(&err, r ?: -EBADMSG, "read cordond's instructions");
    if (r < 0)
        return answer(r, &err);

    const Driver *driver = NULL;
    AUTO_CLOSE int claim = -1;
    AUTO_CLOSE int console = console_open(&err);
    r = console < 0 ? console : driver_find(launch.driver, &driver, &err);
    if (r == 0)
        r = idmap_claim(&launch.machine.map, &claim, &err);
    if (r < 0)
        return answer(r, &err);
    launch.machine.memory = message.fd;
    launch.machine.console = console;
    if (text_equal(mode, "run"))
        return warden_run(driver, &launch) < 0;
    if (text_equal(mode, "save"))
        return answer(save_stopped(driver, &launch.machine, &err), &err);

    r = driver->make_snapshot(&launch.machine, &err);
    if (r < 0)
        console_explain(console, &err);
    return answer(r, &err);
}

int main(int argc, char **argv)
{
    log_set_name("cordon-warden");
    (void)signal(SIGPIPE, SIG_IGN);
    const char *mode = argc == 3 ? argv[1] : "";
    if (text_equal(mode, "purge"))
        return purge(argv[2]);
    if (text_equal(mode, "run") || text_equal(mode, "snapshot") || text_equal(mode, "save"))
        return launch(mode);
    log_line("this program is started by cordond");
    return 2;
}
