#include "guest/builtin.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/log.h"
#include "guest/boot.h"
#include "workspace/guest.h"

enum { STATUS_CORDON = 125 };

/* Ends every other process but PID 1, and puts what they wrote on the disk. */
static int builtin_settle(UNUSED const BuiltinCall *call)
{
    (void)kill(-1, SIGKILL);
    /* Not sync(), which in a container would flush every file system of the host. */
    AUTO_CLOSE int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    (void)syncfs(root);
    return 0;
}

static int builtin_workspace(const BuiltinCall *call)
{
    const Account *account = call->account;
    const TextList *arguments = &call->request->arguments;
    if ((mkdir(WORKSPACE_DIRECTORY, 0755) < 0 && errno != EEXIST) ||
        lchown(WORKSPACE_DIRECTORY, account->uid, account->gid) < 0) {
        log_line("create %s: %s", WORKSPACE_DIRECTORY, strerror(errno));
        return STATUS_CORDON;
    }
    AUTO_CLOSE int upper_layer = boot_open_upper_layer();
    return workspace_guest_main((int)arguments->count, arguments->items, account->uid, account->gid,
                                upper_layer);
}

int builtin_run(const BuiltinCall *call)
{
    static const struct {
        const char *name;
        int (*run)(const BuiltinCall *call);
    } builtins[] = {
        {"connect", builtin_connect},     {"file", builtin_file},           {"layer", builtin_layer},
        {"processes", builtin_processes}, {"settle", builtin_settle},       {"usage", builtin_usage},
        {"volume", builtin_volume},       {"workspace", builtin_workspace},
    };
    const char *name = call->request->arguments.items[0];
    close_range(3, ~0U, 0);
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (text_equal(name, builtins[i].name))
            return builtins[i].run(call);
    log_line("the guest has no command '%s'", name);
    return STATUS_CORDON;
}
