/* Making the sandbox on the server, pausing it, and deleting it. A stopped one is a paused one with
 * no process of ours, since the server has no other way to keep its files. */
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "model/home.h"
#include "opensandbox/client.h"

/* It is there while a pause is ours, and so not a stop from outside. */
#define PAUSE_MARK "paused"
#define RENTAL_DRAFT SANDBOX_RENTAL ".new"
enum { CREATE_TIMEOUT_MS = 420000, READY_TIMEOUT_MS = 120000, CHANGE_TIMEOUT_MS = 20000 };
enum { STATUS_TIMEOUT_MS = 7000, POLL_US = 100000, MAX_STRAYS = 4 };
enum { EXIT_STOPPED = 3, EXIT_MISSING = 4 }; /* as cloche-shell reads them */

/* Any other state is on the way to one of these. */
enum phase { RUNNING, PAUSED, TERMINATED, FAILED, MISSING, CHANGING };
static const char *const phase_names[] = { "Running", "Paused", "Terminated", "Failed", NULL };

static const char *id_of(const struct client *client)
{
    return get_text(client->rental, "id");
}

static int save(const struct client *client, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    json_write(client->rental, &text);
    unlink(RENTAL_DRAFT);
    int r = text.failed ? -ENOMEM : file_create(AT_FDCWD, RENTAL_DRAFT, 0600, text.data, text.size);
    if (r == 0 && (r = path_sync(AT_FDCWD, RENTAL_DRAFT)) == 0)
        r = or_errno(rename(RENTAL_DRAFT, SANDBOX_RENTAL));
    if (r == 0)
        r = path_sync(AT_FDCWD, ".");
    return r < 0 ? error_set(err, r, "write " SANDBOX_RENTAL) : 0;
}

/* For a sandbox that has ended, err says so too. */
static int read_phase(struct client *client, struct cloche_error *err)
{
    struct exchange exchange = { "GET", "", TO_SANDBOX, .timeout_ms = STATUS_TIMEOUT_MS };
    auto_json json_t *sandbox = NULL;
    int r = http_ask(client, &exchange, &sandbox, err);
    if (r < 0 && exchange.status != 404)
        return r;
    const json_t *status = get_member(sandbox, "status");
    int phase = r < 0 ? MISSING : text_index(phase_names, get_text(status, "state"));
    error_say(err, -ESRCH, "the sandbox has %s on %s", r < 0 ? "been deleted" : "ended",
              client->url);
    http_quote(client, get_text(status, "message"), err);
    return phase < 0 ? CHANGING : phase;
}

/* wanted is RUNNING or PAUSED. The server may answer before it has done it. */
static int bring_to(struct client *client, enum phase wanted, int64_t timeout_ms,
                    struct cloche_error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    struct exchange change = { "POST", wanted == PAUSED ? "/pause" : "/resume", TO_SANDBOX };
    for (;;) {
        int phase = read_phase(client, err);
        if (phase == (int)wanted)
            return 0;
        if (phase < 0 || (phase > PAUSED && phase != CHANGING))
            return negative(err->code);
        if (deadline_left_ms(deadline) == 0)
            return error_say(err, -ETIMEDOUT, "the sandbox has not become %s on %s",
                             phase_names[wanted], client->url);
        if (phase == CHANGING || change.sent)
            usleep(POLL_US);
        else if (http_ask(client, &change, NULL, err) < 0)
            return negative(err->code);
    }
}

static int take_id(struct client *client, const json_t *sandbox, struct cloche_error *err)
{
    const char *id = get_text(sandbox, "id");
    if (!is_plain_id(id))
        return error_say(err, -EBADMSG, "%s gave no usable id for the sandbox", client->url);
    return set_text(client->rental, "id", id) < 0 ? error_oom(err) : 0;
}

static int delete_by_id(struct client *client, struct cloche_error *err)
{
    struct exchange exchange = { "DELETE", "", TO_SANDBOX };
    int r = http_ask(client, &exchange, NULL, err);
    json_object_del(client->rental, "id");
    return exchange.status == 404 ? 0 : r;
}

/* For a sandbox that was asked for, and whose id never came. */
static int delete_by_label(struct client *client, struct cloche_error *err)
{
    const char *ours = get_text(get_member(client->request, "metadata"), RENTAL_LABEL);
    char path[128];
    snprintf(path, sizeof(path), "/sandboxes?metadata=" RENTAL_LABEL "%%3D%s", ours);
    auto_json json_t *page = NULL;
    int r = http_ask(client, &(struct exchange){ "GET", path }, &page, err);
    const json_t *items = get_member(page, "items");
    for (size_t i = 0; r == 0 && i < LESSER(json_array_size(items), MAX_STRAYS); i++) {
        const json_t *item = json_array_get(items, i);
        if (text_equal(get_text(get_member(item, "metadata"), RENTAL_LABEL), ours))
            r = take_id(client, item, err) < 0 ? negative(err->code) : delete_by_id(client, err);
    }
    return r;
}

VERB(rental_remove)
{
    int r = !client->rental ? 0
            : id_of(client) ? delete_by_id(client, err)
                            : delete_by_label(client, err);
    if (r == 0)
        unlink(SANDBOX_RENTAL);
    return r;
}

/* That it is being asked for is written down first, so that a crash cannot lose it. */
static int create(struct client *client, struct cloche_error *err)
{
    if (rental_remove(client, err) < 0)
        return negative(err->code);
    json_decref(client->rental);
    client->rental = json_object();
    struct exchange exchange = { "POST", "/sandboxes", .body = client->request,
                                 .timeout_ms = CREATE_TIMEOUT_MS };
    auto_json json_t *sandbox = NULL;
    if (save(client, err) == 0 && http_ask(client, &exchange, &sandbox, err) == 0)
        return take_id(client, sandbox, err) < 0 ? negative(err->code) : save(client, err);
    if (!exchange.sent || exchange.status / 100 == 3 || exchange.status / 100 == 4)
        unlink(SANDBOX_RENTAL);
    return negative(err->code);
}

static int learn_headers(struct client *client, int port, struct cloche_error *err)
{
    char name[8];
    char path[64];
    snprintf(name, sizeof(name), "%d", port);
    snprintf(path, sizeof(path), "/endpoints/%d?use_server_proxy=true", port);
    auto_json json_t *endpoint = NULL;
    if (http_ask(client, &(struct exchange){ "GET", path, TO_SANDBOX }, &endpoint, err) < 0)
        return negative(err->code);
    json_t *headers = get_member(endpoint, "headers");
    return set_member(member_or_new(client->rental, "headers", json_object), name,
                      headers ? json_incref(headers) : json_object()) < 0
               ? error_oom(err)
               : 0;
}

/* The sandbox's services come up after the server calls it running. */
static int await_service(struct client *client, int port, const char *path, json_t **out,
                         struct cloche_error *err)
{
    int64_t deadline = deadline_after(READY_TIMEOUT_MS);
    int r = learn_headers(client, port, err);
    while (r == 0) {
        struct exchange exchange = { "GET", path, TO_SANDBOX, port };
        r = http_ask(client, &exchange, out, err);
        if (r == 0 || exchange.status < 500 || deadline_left_ms(deadline) == 0)
            break;
        usleep(POLL_US);
        r = bring_to(client, RUNNING, CHANGE_TIMEOUT_MS, err);
    }
    return r;
}

/* A server may filter only the lookups of names, which a program need not make. */
static int check_policy(struct client *client, struct cloche_error *err)
{
    const json_t *asked = get_member(client->request, "networkPolicy");
    auto_json json_t *answer = NULL;
    if (!asked)
        return 0;
    if (await_service(client, EGRESS_PORT, "/policy", &answer, err) < 0)
        return error_wrap(err, err->code, "network: cannot confirm the policy");
    const json_t *held = get_member(answer, "policy");
    if (text_equal(get_text(answer, "enforcementMode"), "dns+nft") &&
        json_equal(get_member(held, "defaultAction"), get_member(asked, "defaultAction")) &&
        json_array_size(get_member(held, "egress")) >= json_array_size(get_member(asked, "egress")))
        return 0;
    return error_say(err, -EOPNOTSUPP,
                     "network: %s does not enforce the policy on packets; it needs the egress mode "
                     "dns+nft",
                     client->url);
}

VERB(rental_start)
{
    unlink(PAUSE_MARK);
    return (!id_of(client) && create(client, err) < 0) ||
                   bring_to(client, RUNNING, READY_TIMEOUT_MS, err) < 0 ||
                   check_policy(client, err) < 0 ||
                   await_service(client, EXECD_PORT, "/ping", NULL, err) < 0
               ? negative(err->code)
               : save(client, err);
}

VERB(rental_stop)
{
    return bring_to(client, PAUSED, CHANGE_TIMEOUT_MS, err);
}

bool rental_is_paused(void)
{
    return access(PAUSE_MARK, F_OK) == 0;
}

VERB(rental_pause)
{
    int r = file_create(AT_FDCWD, PAUSE_MARK, 0600, "", 0);
    if (r < 0 && r != -EEXIST)
        return error_set(err, r, "note the pause");
    r = rental_stop(client, err);
    if (r < 0)
        unlink(PAUSE_MARK);
    return r;
}

VERB(rental_resume)
{
    int r = bring_to(client, RUNNING, CHANGE_TIMEOUT_MS, err);
    if (r == 0 || r == -ESRCH)
        unlink(PAUSE_MARK);
    return r;
}

/* The mark is looked at on both sides, since a pause or its end may fall between. */
VERB(rental_status)
{
    bool ours = rental_is_paused();
    int phase = read_phase(client, err);
    if (phase == PAUSED)
        return ours || rental_is_paused() ? 0 : EXIT_STOPPED;
    return phase == MISSING                         ? EXIT_MISSING
           : phase == TERMINATED || phase == FAILED ? EXIT_STOPPED
                                                    : LESSER(phase, 0);
}
