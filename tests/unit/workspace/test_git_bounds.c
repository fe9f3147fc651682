#include <zlib.h>

#include "base/fd.h"
#include "base/file.h"
#include "rig.h"
#include "workspace/git_checkout.h"
#include "workspace/git_index.h"
#include "workspace/git_pack.h"

enum { BLOB = 3, NAMED_DELTA = 7 };

static Buffer pack_of(uint32_t count)
{
    Buffer pack = buffer_with_limit(MIB);
    buffer_add_text(&pack, "PACK");
    buffer_add_u32(&pack, 2);
    buffer_add_u32(&pack, count);
    return pack;
}

static void add_number(Buffer *out, uint64_t value)
{
    for (; value > 127; value >>= 7)
        buffer_add_u8(out, (uint8_t)(value | 128));
    buffer_add_u8(out, (uint8_t)value);
}

static void add_name(Buffer *pack)
{
    buffer_add(pack, (uint8_t[GIT_SHA1_SIZE]){0}, GIT_SHA1_SIZE);
}

static void add_object(Buffer *pack, unsigned type, uint64_t declared, Reader data)
{
    buffer_add_u8(pack, (uint8_t)(128 | type << 4 | (declared & 15)));
    add_number(pack, declared >> 4);
    if (type == NAMED_DELTA)
        add_name(pack);
    uLongf length = KIB;
    assert_int_equal(compress(buffer_reserve(pack, length), &length, data.next, data.left), Z_OK);
    buffer_commit(pack, length);
}

static void add_delta(Buffer *pack, uint64_t base, uint64_t result)
{
    AUTO(buffer_done) Buffer delta = buffer_with_limit(KIB);
    add_number(&delta, base);
    add_number(&delta, result);
    add_object(pack, NAMED_DELTA, buffer_length(&delta), buffer_reader(&delta));
}

/* Ends @pack and frees it. It is to pass if there is no @refusal. */
static void expect(Buffer *pack, uint64_t room, const char *refusal)
{
    add_name(pack);
    Error err = {0};
    const int r = git_pack_check(buffer_reader(pack), GIT_SHA1_SIZE, room, &err);
    buffer_done(pack);
    if (refusal ? r == 0 || !strstr(err.message, refusal) : r < 0)
        fail_msg("wanted \"%s\", and got \"%s\"", refusal ?: "", err.message);
}

static void expect_deltas(uint32_t count, uint64_t base, uint64_t result, uint64_t room, const char *refusal)
{
    Buffer pack = pack_of(count);
    for (uint32_t i = 0; i < count; i++)
        add_delta(&pack, base, result);
    expect(&pack, room, refusal);
}

static void deltas_count_as_what_they_make(UNUSED void **state)
{
    expect_deltas(32, 1, 512 * MIB, UINT64_MAX, NULL);
    expect_deltas(33, 1, 512 * MIB, UINT64_MAX, "the limit of 16GiB");
    expect_deltas(33, 512 * MIB, 1, UINT64_MAX, "the limit of 16GiB");
    expect_deltas(1, 1, 512 * MIB + 1, UINT64_MAX, "the limit is 512MiB");
    expect_deltas(1, 1, UINT64_MAX, UINT64_MAX, "malformed");
    expect_deltas(2, 1, 1, 8 * KIB, NULL);
    expect_deltas(3, 1, 1, 8 * KIB, "room for, which is 8KiB");
}

static void objects_are_held_to_their_headers(UNUSED void **state)
{
    static const struct {
        unsigned type;
        uint64_t declared;
        const char *refusal;
    } cases[] = {
        {BLOB, 64 * KIB, NULL},
        {BLOB, 1, "malformed"},
        {BLOB, 64 * KIB + 1, "malformed"},
        {BLOB, 512 * MIB + 1, "the limit is 512MiB"},
        {5, 64 * KIB, "malformed"},
    };
    static const uint8_t zeros[64 * KIB];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Buffer pack = pack_of(1);
        add_object(&pack, cases[i].type, cases[i].declared, reader_of(zeros, sizeof zeros));
        expect(&pack, UINT64_MAX, cases[i].refusal);
    }
    Buffer pack = pack_of(GIT_PACK_MAX_OBJECTS + 1);
    expect(&pack, UINT64_MAX, "the limit is 1000000");
    pack = pack_of(0);
    add_delta(&pack, 1, 1);
    expect(&pack, UINT64_MAX, "malformed");
}

static void the_packs_that_git_makes_pass_whole(UNUSED void **state)
{
    for (const char *const *format = TEXTS("sha1", "sha256"); *format; format++) {
        AUTO_FREE char *script = text_format(
            "rm -rf .git; git init -q --object-format=%s; touch empty; for i in 1 2 3; do seq 9$i$i >a; "
            "git add a empty; git -c user.name=A -c user.email=a@example.org commit -qm $i; done; "
            "git pack-objects -q --all --stdout </dev/null >named; "
            "git pack-objects -q --all --stdout --delta-base-offset </dev/null >offsets",
            *format);
        shell("host", script);
        const size_t id_size = text_equal(*format, "sha1") ? GIT_SHA1_SIZE : GIT_SHA256_SIZE;
        for (const char *const *path = TEXTS("host/named", "host/offsets"); *path; path++) {
            AUTO(buffer_done) Buffer pack = {0};
            assert_int_equal(file_read(AT_FDCWD, *path, MIB, &pack, NULL), 0);
            /* Three commits, three trees and four files. */
            assert_int_equal(git_pack_check(buffer_reader(&pack), id_size, 40 * KIB, NULL), 0);
            assert_int_equal(git_pack_check(buffer_reader(&pack), id_size, 39 * KIB, NULL), -EFBIG);
            for (size_t cut = 0; cut < buffer_length(&pack); cut++)
                assert_int_equal(git_pack_check(reader_of(buffer_data(&pack), cut), id_size, MIB, NULL),
                                 -EBADMSG);
        }
    }
}

static int check_listing(size_t count, const char *size, int length)
{
    AUTO(buffer_done) Buffer listing = buffer_with_limit(256 * MIB);
    AUTO_FREE char *item = text_format("100644 blob 0%s\t%0*d", size, length, 0);
    for (size_t i = 0; i < count; i++)
        buffer_add(&listing, item, strlen(item) + 1);
    AUTO_CLOSE int fd = fd_sealed_with("listing", buffer_data(&listing), buffer_length(&listing));
    return git_checkout_check(fd, NULL);
}

static void a_checkout_has_a_workspaces_limits(UNUSED void **state)
{
    assert_int_equal(check_listing(1000000, "", 1), 0);
    assert_int_equal(check_listing(1000001, "       -", 1), -EFBIG);
    assert_int_equal(check_listing(64, " 1073741824", 4000), 0);
    assert_int_equal(check_listing(64, "   1073741825", 1), -EFBIG);
    assert_int_equal(check_listing(1, "", 4001), -EFBIG);
    assert_int_equal(check_listing(1, "", 100000), -EFBIG);
    assert_int_equal(check_listing(128 * MIB / 4000 + 1, "", 4000), -EFBIG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deltas_count_as_what_they_make),
        cmocka_unit_test(objects_are_held_to_their_headers),
        RIG_TEST(the_packs_that_git_makes_pass_whole),
        cmocka_unit_test(a_checkout_has_a_workspaces_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
