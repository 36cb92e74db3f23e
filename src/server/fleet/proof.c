/* How a node shows that a request comes from it:
 *
 *     Cloche-Node: SIGNATURE,SECONDS,HOPS,SEAT,CLIENT_ADDRESS,BODY_HASH
 *
 * The signature also covers the node that it is for, the method and the target, under a key that
 * only the store has. On a request that is sent on it grants nothing but the seat, and names the
 * client: the caller's own credential is checked again. Only with a BODY_HASH does it admit a call
 * between nodes. */
#include "base/clock.h"
#include "base/text.h"
#include "server/fleet/internal.h"

enum { GOOD_FOR_SECONDS = 60, MAX_PROOF_BYTES = 256 };

static struct hash_hex sign(const struct manager *manager, const char *to, const char *facts,
                            const struct claim *claim)
{
    auto_buffer struct buffer statement = { 0 };
    buffer_add_format(&statement, "%s\n%s\n%s\n%s\n%s", to, facts, claim->method, claim->path,
                      claim->query);
    return buffer_text(&statement) ? manager_vouch(manager, (char *)statement.data)
                                   : (struct hash_hex){ 0 };
}

void proof_write(const struct manager *manager, const char *to, const struct claim *claim,
                 struct buffer *out)
{
    char facts[MAX_PROOF_BYTES];
    snprintf(facts, sizeof(facts), "%lld,%u,%s,%s,%s", (long long)clock_wall_ms() / 1000,
             claim->hops, claim->seat, claim->client, claim->body_hash);
    buffer_add_format(out, NODE_HEADER ": %s,%s\r\n", sign(manager, to, facts, claim).text, facts);
}

static bool is_genuine(const struct visit *visit, const char *signature, const char *facts)
{
    const struct manager *manager = visit->server->manager;
    const struct exchange *exchange = visit->exchange;
    struct claim claim = { exchange->method, exchange->path, exchange->query };
    return manager_node(manager) && facts && strlen(signature) == HASH_HEX_SIZE - 1 &&
           secrets_equal(sign(manager, manager_node(manager), facts, &claim).text, signature);
}

int node_admit(struct visit *visit, struct cloche_error *err)
{
    const char *given = http_header(visit->exchange, NODE_HEADER);
    if (!given)
        return 0;
    char copy[MAX_PROOF_BYTES];
    char *rest = text_format(copy, sizeof(copy), "%s", given) < 0 ? NULL : copy;
    const char *signature = strsep(&rest, ",");
    if (!signature || !is_genuine(visit, signature, rest))
        return error_typed(err, -EACCES, "forbidden",
                           NODE_HEADER " is for the nodes of a fleet to send; leave it out");
    int64_t age = clock_wall_ms() / 1000 - strtoll(strsep(&rest, ","), NULL, 10);
    if (llabs(age) > GOOD_FOR_SECONDS || !rest)
        return error_typed(err, -EACCES, "forbidden",
                           "the clocks of two nodes differ by %lld seconds; have NTP set them",
                           llabs(age));
    visit->detour.hops = (unsigned)strtoul(strsep(&rest, ","), NULL, 10);
    snprintf(visit->detour.seat, sizeof(visit->detour.seat), "%s", rest ? strsep(&rest, ",") : "");
    const char *client = strsep(&rest, ",");
    if (client && *client)
        snprintf(visit->exchange->peer, sizeof(visit->exchange->peer), "%s", client);
    return 0;
}

const char *proof_body_hash(const struct visit *visit)
{
    const char *given = http_header(visit->exchange, NODE_HEADER);
    const char *last = given ? strrchr(given, ',') : NULL;
    return last && last[1] ? last + 1 : NULL;
}
