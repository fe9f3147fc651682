/* A pack from a guest, with either size of name; and the same bytes as git's list of a commit's files. */
#include "base/fd.h"
#include "target.h"
#include "workspace/git_checkout.h"
#include "workspace/git_index.h"
#include "workspace/git_pack.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const Reader pack = reader_of(data, size);
    (void)git_pack_check(pack, GIT_SHA256_SIZE, MIB, NULL);
    /* Less room never lets more through. */
    if (git_pack_check(pack, GIT_SHA1_SIZE, 64 * KIB, NULL) == 0)
        REQUIRE(git_pack_check(pack, GIT_SHA1_SIZE, MIB, NULL) == 0);

    AUTO_CLOSE int listing = fd_sealed_with("listing", data, size);
    REQUIRE(listing >= 0);
    const int r = git_checkout_check(listing, NULL);
    REQUIRE(r == 0 || r == -EFBIG);
    return 0;
}
