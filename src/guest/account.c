#include "guest/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum { FIELD_NAME, FIELD_ID = 2, FIELD_GROUP, FIELD_MEMBERS = 3, FIELD_HOME = 5, FIELD_SHELL, FIELD_COUNT };

typedef struct Table {
    Buffer content;
    char *rest;
    char *fields[FIELD_COUNT];
    uint64_t id;
} Table;

/* A missing file is an empty table. */
static Table table_open(const char *path)
{
    Table table = {0};
    if (file_read(AT_FDCWD, path, 16 * MIB, &table.content, NULL) == 0 && buffer_text(&table.content)[0])
        table.rest = (char *)buffer_data(&table.content);
    return table;
}

static void table_done(Table *table)
{
    buffer_done(&table->content);
}

/* Moves to the next well-formed line with @count fields. */
static bool table_next(Table *table, size_t count)
{
    for (char *line; (line = strsep(&table->rest, "\n"));) {
        for (size_t i = 0; i < count; i++)
            table->fields[i] = strsep(&line, ":");
        if (table->fields[count - 1] && text_to_number(table->fields[FIELD_ID], INT32_MAX, &table->id) == 0)
            return true;
    }
    return false;
}

static int find_user(const char *user, Account *account, Error *err)
{
    uint64_t id = 0;
    bool numeric = text_equal(user, "root") || text_to_number(user, INT32_MAX, &id) == 0;
    *account = (Account){.uid = (uid_t)id, .gid = (gid_t)id, .home = "/", .shell = "/bin/sh"};
    text_print(account->name, sizeof account->name, "%s", user);

    AUTO(table_done) Table users = table_open("/etc/passwd");
    while (table_next(&users, FIELD_COUNT)) {
        if (numeric ? users.id != id : !text_equal(users.fields[FIELD_NAME], user))
            continue;
        account->uid = (uid_t)users.id;
        account->gid = (gid_t)strtoul(users.fields[FIELD_GROUP], NULL, 10);
        text_print(account->name, sizeof account->name, "%s", users.fields[FIELD_NAME]);
        text_print(account->home, sizeof account->home, "%s", users.fields[FIELD_HOME]);
        text_print(account->shell, sizeof account->shell, "%s", users.fields[FIELD_SHELL]);
        return 0;
    }
    return numeric ? 0 : error_set(err, -ENOENT, "the sandbox has no user '%s'", user);
}

static bool is_member(char *members, const char *name)
{
    for (const char *member; (member = strsep(&members, ","));)
        if (text_equal(member, name))
            return true;
    return false;
}

/* @primary may be NULL. */
static int find_groups(const char *primary, Account *account, Error *err)
{
    uint64_t id = account->gid;
    bool found = !primary || text_to_number(primary, INT32_MAX, &id) == 0;

    AUTO(table_done) Table groups = table_open("/etc/group");
    while (table_next(&groups, FIELD_MEMBERS + 1)) {
        if (!found && text_equal(groups.fields[FIELD_NAME], primary)) {
            found = true;
            id = groups.id;
        }
        if (account->group_count < COUNT_OF(account->groups) &&
            is_member(groups.fields[FIELD_MEMBERS], account->name))
            account->groups[account->group_count++] = (gid_t)groups.id;
    }
    account->gid = (gid_t)id;
    return found ? 0 : error_set(err, -ENOENT, "the sandbox has no group '%s'", primary);
}

int account_find(const char *user, Account *ret, Error *err)
{
    const char *colon = strchr(user, ':');
    AUTO_FREE char *name = text_copy_part(user, strcspn(user, ":"));
    Account account;
    int r = find_user(name, &account, err);
    if (r == 0)
        r = find_groups(colon ? colon + 1 : NULL, &account, err);
    if (r == 0)
        *ret = account;
    return r;
}

int account_refuse(const Account *account, Error *err)
{
    if (errno == EINVAL)
        return error_set(err, -EINVAL,
                         "cannot run as %s: this container lacks the ids %u:%u (see cordon doctor)",
                         account->name, account->uid, account->gid);
    return error_system(err, "become the user %s", account->name);
}

int account_become(const Account *account, Error *err)
{
    /* Where there is only root, groups cannot be set, and need not be. */
    if ((setgroups(account->group_count, account->groups) < 0 && account->uid != 0) ||
        setgid(account->gid) < 0 || setuid(account->uid) < 0)
        return account_refuse(account, err);
    return 0;
}

int account_create_as(const Account *account, Error *err)
{
    /* These two report no failure, but a second call tells what the first did. */
    (void)setfsgid(account->gid);
    (void)setfsuid(account->uid);
    if ((gid_t)setfsgid(account->gid) != account->gid || (uid_t)setfsuid(account->uid) != account->uid)
        return error_set(err, -EPERM, "cannot create files as %s", account->name);

    /* The change has put the powers over files out of effect. */
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2] = {0};
    if (syscall(SYS_capget, &header, held) < 0)
        return error_system(err, "examine capabilities");
    const uint32_t kept = held[0].permitted & (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER);
    const struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};
    return syscall(SYS_capset, &header, sets) < 0 ? error_system(err, "drop capabilities") : 0;
}

static void find_name(const char *path, uint32_t id, AccountName *name)
{
    if (name->is_known && name->id == id)
        return;
    *name = (AccountName){.is_known = true, .id = id};
    AUTO(table_done) Table table = table_open(path);
    while (table_next(&table, FIELD_ID + 1))
        if (table.id == id && text_print(name->text, sizeof name->text, "%s", table.fields[FIELD_NAME]))
            return;
    text_print(name->text, sizeof name->text, "%u", id);
}

void account_name_user(uid_t uid, AccountName *name)
{
    find_name("/etc/passwd", uid, name);
}

void account_name_group(gid_t gid, AccountName *name)
{
    find_name("/etc/group", gid, name);
}
