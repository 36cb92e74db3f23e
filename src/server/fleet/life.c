/* Joining the fleet, and the threads that keep a node in it. */
#include <signal.h>

#include "base/text.h"
#include "base/thread.h"
#include "server/fleet/internal.h"

enum { DEFAULT_LOST_AFTER_MS = 30000, RETRY_MS = 200, CHORES_AFTER_FAILURE = 10 };

static void log_failure(struct server *server, const char *message,
                        const struct cloche_error *error)
{
    server_log(server, "error", message, json_pack("{s:s}", "detail", error->message));
}

static void *beat(void *argument)
{
    struct node *node = argument;
    struct server *server = node->server;
    struct cloche_error error;
    int64_t beat_ms = fleet_beat_ms(server->manager);
    for (bool failing = false; !server->service.stopping;) {
        usleep((useconds_t)(failing ? LESSER(beat_ms, RETRY_MS) : beat_ms) * 1000);
        lines_expire(node);
        int r = fleet_beat(server->manager, &error);
        if (r == -ENODEV) {
            log_failure(server, "killing every sandbox, and stopping", &error);
            fleet_kill_all(server->manager);
            kill(getpid(), SIGTERM);
            break;
        }
        bool failed = r < 0;
        if (failed && !failing)
            log_failure(server, "out of touch with the fleet", &error);
        if (failing && !failed)
            server_log(server, "info", "in touch with the fleet again", NULL);
        failing = failed;
    }
    return NULL;
}

static void *do_chores(void *argument)
{
    struct server *server = argument;
    struct cloche_error error;
    for (int beats = 1; !server->service.stopping;) {
        usleep((useconds_t)(beats * fleet_beat_ms(server->manager)) * 1000);
        int r = fleet_do_chores(server->manager, &error);
        if (r < 0 && r != -ENOTCONN)
            log_failure(server, "something cannot be moved to the registry, or dropped", &error);
        beats = r < 0 ? CHORES_AFTER_FAILURE : 1;
    }
    return NULL;
}

static int read_address(const json_t *args, const char *url, const char *certificate,
                        struct node_address *out, struct cloche_error *err)
{
    const char *given = get_text(args, "node_url");
    if (!given && (!url || strstr(url, "//0.0.0.0:") || strstr(url, "//[::]:")))
        return error_invalid(err, "node_url",
                             "other nodes must be told how to reach this one; give --node-url, or "
                             "--listen on an address of its own");
    url = given ? given : url;
    if (!text_after(url, certificate ? "https:" : "http:"))
        return error_invalid(
            err, "node_url",
            "--node-url: it must lead straight to this server, and so start with %s",
            certificate ? "https" : "http");
    snprintf(out->url, sizeof(out->url), "%s", url);
    return certificate && certificate_fingerprint(certificate, out->certificate) < 0
               ? error_say(err, -EINVAL, "--tls-cert: it has no certificate in PEM")
               : 0;
}

int node_start(struct server *server, const json_t *args, const struct http_address *addresses,
               size_t count, const struct http_settings *http, struct cloche_error *err)
{
    if (!manager_node(server->manager))
        return get_member(args, "node_url") || get_member(args, "lost_after_ms")
                   ? error_say(err, -EINVAL,
                               "--node-url and --lost-after are for a fleet; set CLOCHE_STORE")
                   : 0;
    struct node *node = server->node = malloc(sizeof(*node));
    if (!node)
        return error_oom(err);
    *node = (struct node){ { node_call },
                           server,
                           get_integer(args, "lost_after_ms", DEFAULT_LOST_AFTER_MS),
                           http->patience_ms,
                           PTHREAD_MUTEX_INITIALIZER };
    TAILQ_INIT(&node->idle);
    server->forward = node_forward;
    struct presence presence = { .version = CLOCHE_VERSION,
                                 .lost_after_ms = node->lost_after_ms,
                                 .peers = &node->peers };
    while (count > 0 && addresses->is_unix)
        addresses++, count--;
    if (read_address(args, count ? addresses->url : NULL, http->certificate, &presence.address,
                     err) < 0 ||
        fleet_serve(server->manager, &presence, err) < 0)
        return negative(err->code);
    int r = thread_start(NULL, beat, node);
    if (r == 0)
        r = thread_start(NULL, do_chores, server);
    return r < 0 ? error_set(err, r, "start serving") : 0;
}
