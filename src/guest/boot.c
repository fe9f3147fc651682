#include "guest/boot.h"

#include <dirent.h>
#include <linux/random.h>
#include <poll.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "channel/vsock.h"
#include "guest/process_limit.h"
#include "guest/spawn.h"
#include "guest/trust.h"
#include "guest/vsock_link.h"
#include "jail/devices.h"
#include "jail/mount.h"
#include "jail/volume.h"

#define DEVICE_WAIT_MS 60000
#define SETTLE_MS 300
#define NANOSECONDS 1000000000

static int random_device = -1;
static int upper_layer = -1;
static bool will_be_cloned;

bool boot_uses_vsock(void)
{
    return getenv(VSOCK_VARIABLE) != NULL;
}

/* Of the modules for the two kinds of channel, only those for ours. */
static int is_module(const struct dirent *entry)
{
    return text_ends_with(entry->d_name, ".ko") &&
           !strstr(entry->d_name, boot_uses_vsock() ? "virtio_console" : "vsock");
}

static int load_modules(Error *err)
{
    struct dirent **entries = NULL;
    int count = scandir("/modules", &entries, is_module, alphasort);
    int r = count < 0 ? error_system(err, "list /modules") : 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        AUTO_FREE char *path = text_format("/modules/%s", entry->d_name);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        /* ENODEV is a module for a processor that this is not. */
        if (r == 0 && syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV)
            r = error_system(err, "load %s", path);
    }
    free(entries);
    return r < 0 ? r : tree_remove(AT_FDCWD, "/modules", err);
}

/* The port's number depends on the order of the devices, and it appears some time after its module. */
static int open_serial_port(Error *err)
{
    AUTO_CLOSE int changes = inotify_init1(IN_CLOEXEC);
    if (changes < 0 || inotify_add_watch(changes, "/dev", IN_CREATE) < 0)
        return error_system(err, "watch /dev");
    for (;;) {
        for (int device = 0; device < 8; device++) {
            AUTO_FREE char *path = text_format("/dev/vport%dp1", device);
            int fd = open(path, O_RDWR | O_CLOEXEC);
            if (fd >= 0)
                return fd;
        }
        uint8_t events[4096];
        if (fd_wait(changes, POLLIN, DEVICE_WAIT_MS) < 0 || fd_read(changes, events, sizeof events) < 0)
            return error_set(err, -ENODEV, "the machine has no channel");
    }
}

/* In order: the template's layers from the lowest, the sandbox's own disk, and any volumes. */
static char last_disk(void)
{
    char device[] = "/dev/vda";
    while (device[7] < 'z' && access(device, F_OK) == 0)
        device[7]++;
    return (char)(device[7] - 1);
}

/* Makes the option that names them to the overlay. */
static int mount_layers(char disk, Buffer *lower, Error *err)
{
    int r = 0;
    for (char letter = disk; r == 0 && --letter >= 'a';) {
        AUTO_FREE char *source = text_format("source=/dev/vd%c", letter);
        AUTO_FREE char *target = text_format("/layer%d", letter - 'a');
        buffer_add_format(lower, "%s%s", buffer_length(lower) == 0 ? "lowerdir=" : ":", target);
        r = mount_at(target, "squashfs", TEXTS(source, "ro"), MOUNT_ATTR_RDONLY, err);
    }
    return r;
}

static int open_disk(char letter, Error *err)
{
    AUTO_FREE char *source = text_format("source=/dev/vd%c", letter);
    /* The disk is sparse, so its inode tables read as zeros already. */
    return mount_new("ext4", TEXTS(source, "noinit_itable", "no_prefetch_block_bitmaps"), 0, err);
}

typedef struct Volumes {
    TextList targets;
    int mounts[VOLUME_MOUNT_LIMIT];
} Volumes;

static void volumes_done(Volumes *volumes)
{
    for (size_t i = 0; i < volumes->targets.count; i++)
        fd_close(&volumes->mounts[i]);
    text_list_done(&volumes->targets);
}

static int open_volumes(Volumes *volumes, Error *err)
{
    AUTO(buffer_done) Buffer list = {0};
    int r = file_read(AT_FDCWD, "/" VOLUME_TARGETS_FILE, (size_t)VOLUME_MOUNT_LIMIT * PATH_MAX, &list, err);
    AUTO_FREE char *lines = text_copy(r < 0 ? "" : buffer_text(&list));
    TextList *targets = &volumes->targets;
    for (char *rest = lines; rest && rest[0] && targets->count < VOLUME_MOUNT_LIMIT;) {
        volumes->mounts[targets->count] = -1;
        text_list_add(targets, strsep(&rest, "\n"));
    }
    for (size_t i = 0; r >= 0 && i < targets->count; i++) {
        AUTO_FREE char *scratch = text_format("/volume%zu", i);
        AUTO_CLOSE int disk = open_disk((char)(last_disk() - (int)(targets->count - 1 - i)), err);
        r = volumes->mounts[i] = disk < 0 ? disk : volume_open_files(disk, scratch, err);
        if (r < 0)
            return error_prefix(err, r, "the volume for %s", targets->items[i]);
    }
    return MIN(r, 0);
}

static int mount_root(char disk, Error *err)
{
    AUTO(buffer_done) Buffer lower = buffer_with_limit(256);
    int r = mount_layers(disk, &lower, err);
    AUTO_CLOSE int own = r < 0 ? r : open_disk(disk, err);
    r = own < 0 ? own : mount_attach(own, "/disk", err);
    will_be_cloned = access("/disk/upper", F_OK) < 0;
    if (r == 0)
        r = directory_make(AT_FDCWD, "/disk/upper", 0755, err);
    if (r == 0)
        r = directory_make(AT_FDCWD, "/disk/work", 0755, err);
    if (r == 0)
        r = mount_at("/new", "overlay",
                     TEXTS("source=overlay", buffer_text(&lower), "upperdir=/disk/upper",
                           "workdir=/disk/work", "redirect_dir=on"),
                     0, err);
    if (r < 0)
        return r;

    upper_layer = mount_copy("/disk/upper", MOUNT_READ_ONLY | MOUNT_ATTR_NOEXEC, NULL);
    if (chdir("/new") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return error_system(err, "switch to the template");
    return 0;
}

/* A child's own copy of the descriptor is closed by now. */
int boot_open_upper_layer(void)
{
    if (upper_layer < 0)
        return -1;
    AUTO_FREE char *path = text_format("/proc/1/fd/%d", upper_layer);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int mount_disks(Error *err)
{
    AUTO(volumes_done) Volumes volumes = {0};
    int r = open_volumes(&volumes, err);
    if (r == 0)
        r = mount_root((char)(last_disk() - (int)volumes.targets.count), err);
    for (size_t i = 0; r == 0 && i < volumes.targets.count; i++)
        r = volume_attach(volumes.mounts[i], volumes.targets.items[i], err);
    will_be_cloned &= volumes.targets.count == 0;
    return r;
}

static int mount_interfaces(Error *err)
{
    const uint64_t inert = MOUNT_PLAIN | MOUNT_ATTR_NOEXEC;
    int r = mount_at("/proc", "proc", TEXTS("source=proc"), inert, err);
    if (r == 0)
        r = mount_at("/sys", "sysfs", TEXTS("source=sysfs"), inert, err);
    if (r == 0)
        r = mount_at("/sys/fs/cgroup", "cgroup2", TEXTS("source=cgroup2"), inert, err);
    if (r == 0)
        r = process_limit_prepare(err);
    if (r == 0)
        r = mount_at("/dev", "devtmpfs", TEXTS("source=devtmpfs"), MOUNT_ATTR_NOSUID, err);
    return r < 0 ? r : devices_furnish(true, err);
}

/* A workload that takes all the memory or CPU must not be able to page us out or starve us. */
static int stay_responsive(Error *err)
{
    if (mlockall(MCL_CURRENT) < 0 || setpriority(PRIO_PROCESS, 0, -20) < 0 ||
        sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 1048576}) < 0)
        return error_system(err, "raise our priority and limits");
    return 0;
}

int boot_machine(Listeners *listeners, Error *err)
{
    int r = mount_at("/dev", "devtmpfs", NULL, 0, err);
    if (r == 0)
        r = load_modules(err);
    if (r < 0)
        return r;
    AUTO_CLOSE int channel = boot_uses_vsock() ? vsock_connect(err) : open_serial_port(err);
    if (channel < 0)
        return channel;
    random_device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);

    r = mount_disks(err);
    if (r == 0)
        r = mount_interfaces(err);
    if (r == 0)
        r = network_create(listeners, err);
    if (r == 0)
        r = stay_responsive(err);
    if (r < 0)
        return r;

    return fd_take(&channel);
}

/* Runs a little as the usual user would, so that every clone shares what that leaves in the kernel's caches.
 */
static void warm_up(void)
{
    AUTO(command_request_done) CommandRequest request = {.user = "1000", .directory = ""};
    text_list_add_all(&request.arguments, TEXTS("sh", "-c", "env true; bash -c true; env sh -c :"));
    Child child;
    if (child_start(&request, &(Guest){.in_machine = true}, &child, NULL) < 0)
        return;
    fd_close(&child.input);
    fd_close(&child.output);
    fd_close(&child.errors);
    process_wait(child.pid);
}

/* Each of these would wake an idle VM once a second or more. */
static void quiet_housekeeping(void)
{
    (void)file_write_text(AT_FDCWD, "/proc/sys/vm/compaction_proactiveness", "0", NULL);
    (void)file_write_text(AT_FDCWD, "/proc/sys/vm/stat_interval", "10", NULL);
}

int boot_announce(int channel, Error *err)
{
    /* On a used disk, those programs are the workload's. */
    quiet_housekeeping();
    if (will_be_cloned)
        warm_up();
    sync();
    /* Work that the kernel has put off is better done once, now, than in every clone. Nothing says when it
     * is. */
    if (will_be_cloned)
        (void)poll(NULL, 0, SETTLE_MS);
    trust_keep_writable();
    int r = fd_write_all(channel, "", 1);
    return r < 0 ? error_errno(err, r, "write to the channel") : 0;
}

int boot_set_clock(uint64_t time_ns, Error *err)
{
    const struct timespec now = {(time_t)(time_ns / NANOSECONDS), (long)(time_ns % NANOSECONDS)};
    return clock_settime(CLOCK_REALTIME, &now) < 0 ? error_system(err, "set the clock") : 0;
}

int boot_resume(const Setup *setup, Error *err)
{
    int r = boot_set_clock(setup->time_ns, err);
    if (r < 0)
        return r;

    struct {
        int bits, length;
        uint8_t bytes[sizeof setup->entropy];
    } entropy = {8 * sizeof entropy.bytes, sizeof entropy.bytes, {0}};
    memcpy(entropy.bytes, setup->entropy, sizeof entropy.bytes);
    if (ioctl(random_device, RNDADDENTROPY, &entropy) < 0 || ioctl(random_device, RNDRESEEDCRNG) < 0)
        return error_system(err, "reseed the random number generator");
    return 0;
}
