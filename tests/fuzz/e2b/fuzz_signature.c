/*
 * The input is a signed URL's path, user, expiration and signature, a line each. No mutation would find a
 * right signature, so the first three are also signed here, as a client with the token would.
 */
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "e2b/signature.h"
#include "e2b/tokens.h"
#include "target.h"
#include "vault/moment.h"

/* The last digit has two bits to spare. */
#define SIGNIFICANT (sizeof "v1_" - 1 + 42)

static const E2b e2b = {.token_key = {1}};
static char *ids[] = {"first", "second"};

static char *sign(const Signed *claim, const char *id)
{
    const Token token = e2b_token(&e2b, TOKEN_ACCESS, id);
    AUTO_FREE char *text = text_format("%s:%s:%s:%s%s%s", claim->path, claim->operation, claim->user,
                                       token.text, claim->expiration[0] ? ":" : "", claim->expiration);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint8_t digits[45];
    EVP_EncodeBlock(digits, SHA256((const uint8_t *)text, strlen(text), digest), sizeof digest);
    return text_format("v1_%.43s", (const char *)digits);
}

/* Returns the sandbox that @claim opens, or NULL. */
static const char *opened_by(const Signed *claim)
{
    const char *id = NULL;
    Error err = {0};
    const int r = signature_find_id(&e2b, claim, &(TextList){ids, COUNT_OF(ids)}, &id, &err);
    REQUIRE(r == 0 || r == 1 || ((r == -EACCES || r == -EINVAL) && err.message[0]));
    return r == 1 ? id : NULL;
}

static bool is_good_now(const Signed *claim)
{
    uint64_t expires = UINT64_MAX;
    return !strchr(claim->user, ':') &&
           (!claim->expiration[0] || text_to_number(claim->expiration, INT64_MAX, &expires) == 0) &&
           expires >= moment_now() / 1000;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_copy_part((const char *)data, size);
    char *rest = text;
    Signed claim = {.operation = "read"};
    claim.path = strsep(&rest, "\n");
    claim.user = strsep(&rest, "\n") ?: "";
    claim.expiration = strsep(&rest, "\n") ?: "";
    claim.signature = strsep(&rest, "\n") ?: "";

    const bool was_good = is_good_now(&claim);
    const char *opened = opened_by(&claim);
    AUTO_FREE char *right = sign(&claim, opened ?: ids[1]);
    REQUIRE(!opened || (was_good && strncmp(claim.signature, right, SIGNIFICANT) == 0));

    claim.signature = right;
    const char *rightly_opened = opened_by(&claim);
    REQUIRE(rightly_opened ? was_good && rightly_opened == (opened ?: ids[1]) : !is_good_now(&claim));
    claim.operation = "write";
    REQUIRE(!opened_by(&claim));
    return 0;
}
