/*
 * --branch. The sandbox's own git makes a commit of what is uncommitted, and a pack. The host's git takes
 * that in confinement (see git_unpack.h), and nothing but objects and refs is written.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/builtin.h"
#include "cli/workspace/sync.h"
#include "workspace/git.h"
#include "workspace/git_unpack.h"
#include "workspace/path.h"

#define ID_MAX_LENGTH 64

/*
 * It works on a copy of the index. The arguments are --exclude's patterns: those files are missing from the
 * sandbox, but were not deleted. The dates are the parent's, so that the same work is the same commit.
 */
static const char commit_script[] =
    "set -e; index=$(mktemp); trap 'rm -f \"$index\"' EXIT\n"
    "cp -p .git/index \"$index\" 2>/dev/null || rm \"$index\"; export GIT_INDEX_FILE=\"$index\"\n"
    "[ $# = 0 ] || git ls-files -z -c -i \"$@\" | git update-index -z --skip-worktree --stdin\n"
    "git add -u >&2\n"
    "git ls-files -z -o --exclude-standard \"$@\" | git update-index -z --add --remove --stdin >&2\n"
    "tree=$(git write-tree); head=$(git rev-parse -q --verify HEAD || true)\n"
    "if [ \"$head\" ] && [ $tree = \"$(git rev-parse $head^{tree})\" ]; then echo $head; exit; fi\n"
    "date='@946684800 +0000'; [ -z \"$head\" ] || date=$(git log -1 --no-show-signature --format=%cI $head)\n"
    "git config user.name >/dev/null || export GIT_AUTHOR_NAME=Cordon GIT_COMMITTER_NAME=Cordon\n"
    "export EMAIL=\"${EMAIL-sandbox@cordon.invalid}\" GIT_AUTHOR_DATE=\"$date\" "
    "GIT_COMMITTER_DATE=\"$date\"\n"
    "git commit-tree --no-gpg-sign ${head:+-p $head} -m 'Uncommitted work in the sandbox' $tree\n";

static const char pack_script[] =
    "git rev-list --objects --ignore-missing --stdin | git pack-objects -q --stdout";

static int ask(const Sync *sync, const char *const *arguments, char **ret, Error *err)
{
    AUTO_FREE char *unused = NULL;
    return git_ask(sync->baseline.directory, arguments, ret ? ret : &unused, err);
}

int sync_branch_check(const Sync *sync, Error *err)
{
    if (!text_list_contains(&sync->baseline.git_directories, ".git"))
        return error_set(err, -EINVAL, "--branch needs the history of %s, and no .git was copied in with it",
                         sync->baseline.directory);
    AUTO_FREE char *ref = text_format("refs/heads/%s", sync->branch);
    if (sync->branch[0] == '-' || text_equal(sync->branch, "HEAD") ||
        ask(sync, TEXTS("check-ref-format", ref), NULL, NULL) < 0)
        return error_set(err, -EINVAL, "--branch \"%.200s\": git takes no such name for a branch",
                         sync->branch);
    return 0;
}

static int run_script(const Sync *sync, const char *const *words, int input, int output, uint64_t limit,
                      Error *err)
{
    AUTO_JSON json_t *command = sandbox_workspace_command(&sync->place, words, true);
    const int status = command_pipe(sync->place.client, sync->place.sandbox, command, input, output,
                                    (PipeLimits){.bytes = limit}, err);
    return status > 0 ? error_prefix(err, -EIO, "run git in the sandbox") : status;
}

static int commit_work(const Sync *sync, char ret[ID_MAX_LENGTH + 2], Error *err)
{
    AUTO(text_list_done) TextList words = {0};
    text_list_add_all(&words, TEXTS("sh", "-c", commit_script, "sh"));
    const TextList *exclude = &sync->baseline.scope.exclude;
    for (size_t i = 0; i < exclude->count; i++)
        text_list_add_format(&words, "--exclude=%s",
                             exclude->items[i] + (text_after(exclude->items[i], "./") != NULL));
    AUTO_CLOSE int answer = memfd_create("commit", MFD_CLOEXEC);
    if (answer < 0)
        return error_system(err, "create a memory file");
    int r = run_script(sync, (const char *const *)words.items, -1, answer, ID_MAX_LENGTH + 1, err);
    if (r < 0)
        return r;
    const size_t digits = pread(answer, ret, ID_MAX_LENGTH + 1, 0) < 0 ? 0 : strspn(ret, "0123456789abcdef");
    ret[digits] = '\0';
    return digits == 40 || digits == ID_MAX_LENGTH ? 0
                                                   : error_set(err, -EBADMSG, "the sandbox named no commit");
}

/* Returns a file that lists @commit, and then what the host has already. */
static int list_wanted(const Sync *sync, const char *commit, Error *err)
{
    AUTO_FREE char *recent = NULL;
    int r = ask(sync, TEXTS("rev-list", "--max-count=2000", "--ignore-missing", "--branches", "HEAD", "--"),
                &recent, err);
    if (r < 0)
        return r;
    AUTO(buffer_done) Buffer wanted = buffer_with_limit(MIB);
    buffer_add_format(&wanted, "%s\n", commit);
    for (char *rest = recent, *line; (line = strsep(&rest, "\n")) && line[0];)
        buffer_add_format(&wanted, "^%s\n", line);
    const int fd = fd_sealed_with("wanted", buffer_data(&wanted), buffer_length(&wanted));
    return fd < 0 ? error_errno(err, fd, "create a memory file") : fd;
}

static int fetch_pack(const Sync *sync, const char *commit, GitUnpacker *unpacker, Error *err)
{
    AUTO_CLOSE int wanted = list_wanted(sync, commit, err);
    if (wanted < 0)
        return wanted;
    const int r = run_script(sync, TEXTS("sh", "-c", pack_script), wanted, unpacker->pack,
                             git_unpacker_room(unpacker), err);
    return r < 0 ? r : git_unpacker_unpack(unpacker, err);
}

/* A commit that is here already is checked too: it may have come as the parent of another. */
static int fetch_commit(Sync *sync, const char *commit, Error *err)
{
    const char *const *is_whole = TEXTS("rev-list", "--quiet", "--objects", commit, "--not", "--all", "--");
    const bool is_here = ask(sync, is_whole, NULL, NULL) == 0;
    AUTO(git_unpacker_done) GitUnpacker unpacker = GIT_UNPACKER_EMPTY;
    AUTO_FREE char *repository = path_join(sync->baseline.directory, ".git");
    int r = git_unpacker_open(&unpacker, repository,
                              text_list_contains(&sync->baseline.sha256_directories, ".git"), err);
    if (r == 0 && !is_here)
        r = fetch_pack(sync, commit, &unpacker, err);
    if (r == 0)
        r = git_unpacker_accept(&unpacker, commit, err);
    if (r == -EFBIG)
        return error_prefix(err, r, "the branch %s stays where it is", sync->branch);
    return r < 0 || is_here ? r : ask(sync, is_whole, NULL, err);
}

static int check_unused(const Sync *sync, const char *ref, Error *err)
{
    AUTO_FREE char *trees = NULL;
    int r = ask(sync, TEXTS("worktree", "list", "--porcelain"), &trees, err);
    AUTO_FREE char *line = text_format("\nbranch %s\n", ref);
    if (r == 0 && strstr(trees, line))
        return error_set(err, -EBUSY, "the branch %s is checked out, so it stays where it is (name another)",
                         sync->branch);
    return r;
}

int sync_branch(Sync *sync, Error *err)
{
    AUTO_CLOSE int root = baseline_open(&sync->baseline, err);
    UNUSED AUTO_CLOSE int lock = sandbox_workspace_lock(&sync->baseline);
    AUTO_FREE char *ref = text_format("refs/heads/%s", sync->branch);
    /* Where this sandbox last left the branch. Only from there may it be moved other than forwards. */
    AUTO_FREE char *mark = text_format("refs/cordon/%s/%s", sync->place.sandbox, sync->branch);
    char commit[ID_MAX_LENGTH + 2] = "";
    int r = root < 0 ? root : check_unused(sync, ref, err);
    if (r < 0 || (r = commit_work(sync, commit, err)) < 0)
        return r;

    AUTO_FREE char *now = NULL;
    AUTO_FREE char *left = NULL;
    (void)ask(sync, TEXTS("rev-parse", "-q", "--verify", ref), &now, NULL);
    (void)ask(sync, TEXTS("rev-parse", "-q", "--verify", mark), &left, NULL);
    sync->fetched = !now || !text_equal(now, commit);
    if (!sync->fetched)
        return 0;
    if ((r = fetch_commit(sync, commit, err)) < 0)
        return r;
    /* What the branch had before the sandbox took it over is the user's, and stays on it. */
    AUTO_FREE char *found = text_format("refs/cordon-found/%s/%s", sync->place.sandbox, sync->branch);
    const bool is_as_left = now && left && text_equal(now, left);
    AUTO_FREE char *kept = now && !is_as_left ? text_copy(now) : NULL;
    if (is_as_left)
        (void)ask(sync, TEXTS("rev-parse", "-q", "--verify", found), &kept, NULL);
    if (kept && ask(sync, TEXTS("merge-base", "--is-ancestor", kept, commit), NULL, NULL) < 0)
        return error_set(err, -EBUSY,
                         "the branch %s has commits that the sandbox lacks, so it stays where it is; "
                         "the sandbox's work is the commit %s",
                         sync->branch, commit);

    AUTO_FREE char *note = kept ? text_format("update %s %s", found, kept) : text_format("delete %s", found);
    AUTO_FREE char *moves =
        text_format("update %s %s %s\nupdate %s %s\n%s\n", ref, commit, now ? now : "", mark, commit, note);
    AUTO_CLOSE int orders = fd_sealed_with("moves", moves, strlen(moves));
    pid_t mover = 0;
    r = orders < 0
            ? error_errno(err, orders, "create a memory file")
            : git_start(sync->baseline.directory,
                        TEXTS("update-ref", "--no-deref", "--create-reflog", "-m", "cordon sync", "--stdin"),
                        orders, -1, &mover, err);
    if (r == 0 && process_wait(mover) != 0)
        return error_set(err, -EBUSY, "git would not move the branch %s to the commit %s", sync->branch,
                         commit);
    if (r == 0)
        log_line("the branch %s is now at %.12s", sync->branch, commit);
    return r;
}
