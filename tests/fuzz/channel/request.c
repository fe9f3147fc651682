/* Each request has one encoding: whatever decodes must encode to the same bytes. */
#include "channel/request.h"
#include "channel/opening.h"
#include "target.h"
#include "warden/launch.h"

static void expect_same(const Buffer *encoded, size_t header, Reader input)
{
    if (buffer_length(encoded) != header + input.left ||
        memcmp(buffer_data(encoded) + header, input.next, input.left) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const Reader input = reader_of(data, size);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);

    AUTO(setup_done) Setup setup = {0};
    if (setup_decode(input, &setup) == 0 && setup_encode(&setup, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, input);
    buffer_clear(&encoded);
    AUTO(command_request_done) CommandRequest command = {0};
    if (command_request_decode(input, &command) == 0 && command_request_encode(&command, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, input);
    buffer_clear(&encoded);
    Control control;
    if (control_decode(input, &control) == 0 && control_encode(&control, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, input);
    buffer_clear(&encoded);
    Opening opening;
    if (opening_decode(input, &opening) == 0 && opening_encode(&opening, &encoded) == 0)
        expect_same(&encoded, 0, input);
    buffer_clear(&encoded);
    CallerQuestion question;
    if (caller_question_decode(input, &question) == 0 && caller_question_encode(&question, &encoded) == 0)
        expect_same(&encoded, 0, input);
    buffer_clear(&encoded);
    Launch launch;
    if (launch_decode(input, &launch, NULL) == 0 && launch_encode(&launch, &encoded) == 0)
        expect_same(&encoded, 0, input);
    return 0;
}
