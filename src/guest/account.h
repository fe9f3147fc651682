/* Users, from the sandbox's own /etc/passwd and /etc/group. A static program has no name service. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

typedef struct Account {
    uid_t uid;
    gid_t gid;
    gid_t groups[64];
    size_t group_count;
    char name[64], home[256], shell[256];
} Account;

/* @user is NAME or UID, and optionally :GROUP or :GID. A number need not be listed. */
int account_find(const char *user, Account *ret, Error *err);
int account_become(const Account *account, Error *err);
/* Says why its ids were refused, from errno. */
int account_refuse(const Account *account, Error *err);
/* For root: keeps its access to files and no other power, while what it creates is the account's. */
int account_create_as(const Account *account, Error *err);

/* Remembers one answer. It starts zeroed. */
typedef struct AccountName {
    bool is_known;
    uint32_t id;
    char text[64]; /* the number, if it has no name */
} AccountName;

void account_name_user(uid_t uid, AccountName *name);
void account_name_group(gid_t gid, AccountName *name);
