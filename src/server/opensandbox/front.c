#include "server/dialect/dialect.h"
#include "server/opensandbox/opensandbox.h"

bool opensandbox_claims(const struct visit *visit)
{
    return text_after(visit->exchange->path, "/v1/") ||
           http_header(visit->exchange, "OPEN-SANDBOX-API-KEY");
}

int opensandbox_handle(struct visit *visit, struct cloche_error *err)
{
    (void)visit;
    return error_say(err, -EOPNOTSUPP, "this server does not speak OpenSandbox's protocol");
}
