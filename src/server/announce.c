/* What a server says as it starts. Its stdout has nothing else, so that a script can read it. */
#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.h"
#include "server/server.h"

void notify_supervisor(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (!path || text_format(address.sun_path, sizeof(address.sun_path), "%s", path) < 0)
        return;
    if (*path == '@')
        *address.sun_path = '\0';
    auto_close int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

static void print_export(const char *name, const char *value)
{
    bool plain = !strpbrk(value, " \t\n'\"\\$`!*?[]{}()<>|&;#~");
    printf("export %s=%s", name, plain ? "" : "'");
    for (; *value; value++)
        fputs(*value == '\'' ? "'\\''" : (const char[]){ *value, '\0' }, stdout);
    puts(plain ? "" : "'");
}

/* Without a domain of its own, E2B's SDK would lead to its vendor's. */
static void print_for_sdks(const struct server *server, const char *url)
{
    const char *port = strrchr(url, ':');
    char domain[256];
    snprintf(domain, sizeof(domain), "%s%s",
             server->service.domain ? server->service.domain : "sbx.localhost",
             strpbrk(port, "/]") ? "" : port);
    puts("# For E2B's SDKs:");
    print_export("E2B_API_URL", url);
    print_export("E2B_SANDBOX_URL", url);
    print_export("E2B_VOLUME_API_URL", url);
    print_export("E2B_DOMAIN", domain);
    puts("export E2B_API_KEY=\"e2b_${CLOCHE_API_KEY#cloche_}\"");
    puts("# For OpenSandbox's:");
    print_export("OPEN_SANDBOX_DOMAIN",
                 text_after(url, "http://") ? text_after(url, "http://") : url);
    puts("export OPEN_SANDBOX_API_KEY=\"$CLOCHE_API_KEY\"");
}

void announce(struct server *server, const struct setup *setup, const json_t *key, bool as_json)
{
    auto_json json_t *urls = json_array();
    for (size_t i = 0; i < setup->address_count; i++) {
        const struct http_address *address = &setup->addresses[i];
        add_item(urls, json_string(address->url));
        if (!address->local && !setup->http.certificate)
            server_log(server, "warn",
                       "keys cross the network in the clear; give --tls-cert and --tls-key",
                       json_pack("{s:s}", "url", address->url));
    }
    if (!server->quiet)
        server_log(server, "info", "listening",
                   json_pack("{s:O,s:s,s:s}", "urls", urls, "home", manager_home(server->manager),
                             "version", CLOCHE_VERSION));
    const char *url = server->public_url ? server->public_url : setup->addresses[0].url;
    auto_json json_t *said =
        json_pack("{s:s,s:O,s:O?}", "url", url, "urls", urls, "key", get_member(key, "key"));
    if (as_json) {
        json_dumpf(said, stdout, JSON_COMPACT);
        putchar('\n');
    } else {
        print_export("CLOCHE_URL", url);
        if (key)
            print_export("CLOCHE_API_KEY", get_text(key, "key"));
        puts(key ? "# This key is the operator's, and is shown only this once."
                 : "# 'cloche key create' makes a key for CLOCHE_API_KEY.");
        if (text_after(url, "http")) {
            printf("# The dashboard is at %s/dashboard/\n", url);
            print_for_sdks(server, url);
        }
    }
    fflush(stdout);
    notify_supervisor("READY=1");
}
