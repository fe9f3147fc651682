#include "workspace/git_checkout.h"

#include "base/fd.h"
#include "workspace/fetch.h"
#include "workspace/git.h"
#include "workspace/path.h"

#define WINDOW_SIZE (64 * KIB)
#define TOO_MUCH "checking out the sandbox's commit would make "

typedef struct Checkout {
    uint64_t entries, text, bytes;
} Checkout;

static int refuse_path(Error *err)
{
    return error_set(err, -EFBIG, TOO_MUCH "a path of more than %d bytes", PATH_MAX_LENGTH);
}

/* "MODE TYPE ID[ SIZE]\tPATH". What has no size has something else in its place. */
static int add_entry(Checkout *checkout, char *item, Error *err)
{
    char *fields = strsep(&item, "\t");
    const size_t length = item ? strlen(item) : 0;
    for (int i = 0; i < 3; i++)
        strsep(&fields, " ");
    uint64_t size = 0;
    if (fields)
        (void)text_to_number(fields + strspn(fields, " "), INT64_MAX, &size);

    if (length > PATH_MAX_LENGTH)
        return refuse_path(err);
    if (++checkout->entries > MANIFEST_MAX_ENTRIES)
        return error_set(err, -EFBIG, TOO_MUCH "more than %d files and directories", MANIFEST_MAX_ENTRIES);
    if ((checkout->text += length) > MANIFEST_MAX_TEXT)
        return error_set(err, -EFBIG, TOO_MUCH "more than %s of names", size_text(MANIFEST_MAX_TEXT).text);
    if ((checkout->bytes += size) > FETCH_MAX_BYTES)
        return error_set(err, -EFBIG, TOO_MUCH "more than %s of files", size_text(FETCH_MAX_BYTES).text);
    return 0;
}

int git_checkout_check(int listing, Error *err)
{
    AUTO(buffer_done) Buffer window = buffer_with_limit(WINDOW_SIZE);
    Checkout checkout = {0};
    for (size_t room; (room = buffer_room(&window)) > 0;) {
        const ssize_t got = fd_read(listing, buffer_reserve(&window, room), room);
        if (got <= 0)
            return got < 0 ? error_errno(err, (int)got, "read git's list of files") : 0;
        buffer_commit(&window, (size_t)got);
        for (char *item; (item = git_next_item(&window));) {
            const int r = add_entry(&checkout, item, err);
            if (r < 0)
                return r;
        }
    }
    return refuse_path(err);
}
