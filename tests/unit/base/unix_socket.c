#include "base/unix_socket.h"

#include "base/loop.h"
#include "cmocka_all.h"

#define LONG_MS 600000

static void receiving_gives_bytes_and_then_the_end(UNUSED void **state)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    assert_int_equal(unix_pair(SOCK_STREAM, &ours, &theirs, NULL), 0);
    assert_int_equal(send(theirs, "ab", 2, 0), 2);
    fd_close(&theirs);
    char bytes[8];
    assert_int_equal(unix_receive_by(ours, bytes, sizeof bytes, clock_now_ms() + LONG_MS), 2);
    assert_int_equal(unix_receive_by(ours, bytes, sizeof bytes, clock_now_ms() + LONG_MS), 0);
}

static void an_urgent_byte_does_not_lift_the_deadline(UNUSED void **state)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    assert_int_equal(unix_pair(SOCK_STREAM, &ours, &theirs, NULL), 0);
    if (send(theirs, "!", 1, MSG_OOB) < 0) {
        print_message("# skipped: this kernel's Unix sockets have no urgent data\n");
        skip();
    }
    char byte = 0;
    assert_int_equal(unix_receive_by(ours, &byte, 1, clock_now_ms() + 50), -ETIMEDOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(receiving_gives_bytes_and_then_the_end),
        cmocka_unit_test(an_urgent_byte_does_not_lift_the_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
