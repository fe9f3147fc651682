#include "channel/host_protocol.h"

#include "base/places.h"
#include "base/text.h"
#include "channel/mux.h"
#include "channel/request.h"

#define SPELL(number) #number
#define NAME_OF(host, channel, mux) "protocol-" SPELL(host) "." SPELL(channel) "." SPELL(mux)

const char host_protocol[] = NAME_OF(HOST_PROTOCOL_VERSION, CHANNEL_VERSION, MUX_VERSION);

int host_protocol_check(const char *starters, Error *err)
{
    if (text_equal(starters, host_protocol))
        return 0;
    return error_set(err, -EPROTONOSUPPORT,
                     "another version of Cordon was installed while its server ran: restart cordon serve, or "
                     "end the process that the home's " SERVER_PID_FILE " names");
}
