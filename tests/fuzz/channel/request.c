/* Each request has one encoding: whatever decodes must encode to the same bytes. */
#include "channel/request.h"
#include "channel/grant.h"
#include "channel/host_protocol.h"
#include "channel/opening.h"
#include "channel/petition.h"
#include "channel/question.h"
#include "target.h"
#include "warden/launch.h"

static void expect_same(const Buffer *encoded, size_t header, Reader input)
{
    if (buffer_length(encoded) != header + input.left ||
        memcmp(buffer_data(encoded) + header, input.next, input.left) != 0)
        abort();
}

/* A Setup and a Launch start with a version. It is put before the input, so that the seeds outlast it. */
static void as_setup(Reader input)
{
    AUTO(buffer_done) Buffer whole = buffer_with_limit(RECORD_REQUEST_LIMIT);
    buffer_add_u16(&whole, CHANNEL_VERSION);
    buffer_add(&whole, input.next, input.left);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    AUTO(setup_done) Setup setup = {0};
    if (setup_decode(buffer_reader(&whole), &setup) == 0 && setup_encode(&setup, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, buffer_reader(&whole));
}

static void as_launch(Reader input)
{
    AUTO(buffer_done) Buffer whole = buffer_with_limit(RECORD_REQUEST_LIMIT);
    buffer_add_string(&whole, host_protocol);
    buffer_add(&whole, input.next, input.left);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    Launch launch;
    if (launch_decode(buffer_reader(&whole), &launch, NULL) == 0 && launch_encode(&launch, &encoded) == 0)
        expect_same(&encoded, 0, buffer_reader(&whole));
    REQUIRE(launch_decode(input, &launch, NULL) < 0 || text_equal(reader_string(&input), host_protocol));
}

static void as_message_of_the_host(Reader input)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    AUTO(grants_done) Grants grants = {0};
    if (grants_decode(input, &grants) == 0 && grants_encode(&grants, &encoded) == 0)
        expect_same(&encoded, 0, input);
    buffer_clear(&encoded);
    Ruling ruling;
    if (ruling_decode(input, &ruling) == 0 && ruling_encode(&ruling, &encoded) == 0)
        expect_same(&encoded, 0, input);
    buffer_clear(&encoded);
    PetitionOutcome outcome;
    if (petition_outcome_decode(input, &outcome) == 0 && petition_outcome_encode(&outcome, &encoded) == 0)
        expect_same(&encoded, 0, input);
    Answer answer;
    if (answer_decode(input, &answer) == 0) {
        AUTO(buffer_done) Buffer again = answer_encode(&answer);
        expect_same(&again, 0, input);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const Reader input = reader_of(data, size);
    as_setup(input);
    as_launch(input);
    as_message_of_the_host(input);

    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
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
    Attachment attachment;
    if (attachment_decode(input, &attachment) == 0 && attachment_encode(&attachment, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, input);
    buffer_clear(&encoded);
    AUTO(command_state_done) CommandState state = {0};
    if (command_state_decode(input, &state) == 0 && command_state_encode(&state, &encoded) == 0)
        expect_same(&encoded, RECORD_HEADER_SIZE, input);
    return 0;
}
