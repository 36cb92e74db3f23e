/* cloche-serve: what 'cloche serve' becomes. Its one argument is the flags, as JSON. It holds
 * nothing that a sandbox or a command needs, so it may be killed at any moment. */
#include <malloc.h>

#include "agent/agent.h"
#include "base/rlimits.h"
#include "base/text.h"
#include "base/thread.h"
#include "computer/computer.h"
#include "mcp/mcp.h"
#include "model/result.h"
#include "server/e2b/e2b.h"
#include "server/fleet/fleet.h"
#include "server/rest/rest.h"
#include "server/server.h"

enum { TENDING_MS = 250, COMPUTERS_MS = 900 };

static void *tend(void *argument)
{
    struct server *server = argument;
    struct cloche_error error;
    for (bool failing = false; !server->service.stopping; usleep(TENDING_MS * 1000)) {
        parking_tend(server->parking);
        e2b_tend(server->e2b);
        bool failed = manager_tend(server->manager, &error) < 0 && error.code != -ENOTCONN;
        if (failed && !failing)
            server_log(server, "error", "a lease cannot be ended",
                       json_pack("{s:s}", "detail", error.message));
        failing = failed;
    }
    return NULL;
}

/* Apart from the rest, since a save can take a minute. */
static void *tend_computers(void *argument)
{
    struct server *server = argument;
    struct cloche_error error;
    for (bool failing = false; !server->service.stopping; usleep(COMPUTERS_MS * 1000)) {
        bool failed = (computers_remove_abandoned(server->manager, &error) |
                       computers_tend(server->manager, &error)) < 0 &&
                      error.code != -ENOTCONN;
        if (failed && !failing)
            server_log(server, "error", "a computer cannot be stopped",
                       json_pack("{s:s}", "detail", error.message));
        failing = failed;
    }
    return NULL;
}

/* Each stream takes three descriptors. */
static void prepare_process(sigset_t *endings)
{
    rlimit_raise_open_files();
    /* With a thread for each connection, more arenas would each keep memory of their own. */
    mallopt(M_ARENA_MAX, 4);
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(endings);
    sigaddset(endings, SIGINT);
    sigaddset(endings, SIGTERM);
    sigprocmask(SIG_BLOCK, endings, NULL);
}

static int serve(json_t *args, struct server *server, struct setup *setup, struct cloche_error *err)
{
    sigset_t endings;
    prepare_process(&endings);
    *server = (struct server){ .openapi = openapi_build(),
                               .parking = parking_new(),
                               .mutex = PTHREAD_MUTEX_INITIALIZER,
                               .tallies = json_object(),
                               .mcp_calls = mcp_calls_new(),
                               .e2b = e2b_memory_new() };
    if (!server->openapi || !server->parking || !server->tallies || !server->mcp_calls ||
        !server->e2b)
        return error_oom(err);
    auto_json json_t *key = NULL;
    /* The key comes last: one that was made and never shown would be lost. */
    if (setup_read(args, setup, server, err) < 0 || http_check(&setup->http, err) < 0 ||
        agent_open(args, &server->service.resident, err) < 0 ||
        manager_open(&(struct manager_options){ 0 }, &server->manager, err) < 0 ||
        manager_serve(server->manager, &setup->capacity, err) < 0 ||
        node_start(server, args, setup->addresses, setup->address_count, &setup->http, err) < 0 ||
        manager_first_key(server->manager, &key, err) < 0 ||
        http_start(&setup->http, setup->addresses, setup->address_count, &server->http, err) < 0)
        return negative(err->code);
    int r = thread_start(NULL, tend, server);
    if (r == 0)
        r = thread_start(NULL, tend_computers, server);
    if (r < 0)
        return error_set(err, r, "start serving");
    announce(server, setup, key, get_flag(args, "json"));
    while (sigwaitinfo(&endings, NULL) < 0)
        continue;
    notify_supervisor("STOPPING=1");
    server->service.stopping = true;
    if (server->node)
        fleet_leave(server->manager);
    size_t left = http_stop(server->http, get_integer(args, "grace_ms", 10000));
    if (!server->quiet)
        server_log(server, "info", "stopped",
                   json_pack("{s:I}", "calls_cut_short", (json_int_t)left));
    return 0;
}

int main(int argc, char **argv)
{
    struct server server;
    struct setup setup;
    struct cloche_error error;
    json_t *args = argc == 2 ? json_read(argv[1], strlen(argv[1])) : NULL;
    int r = json_is_object(args) ? serve(args, &server, &setup, &error)
                                 : error_say(&error, -EINVAL, "start this with 'cloche serve'");
    if (r < 0)
        fprintf(stderr, "cloche: %s\n", error.message);
    /* Other threads may still be at work. */
    _exit(r < 0 ? EXIT_CLOCHE : 0);
}
