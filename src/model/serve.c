/* What an operator says to a server. */
#include "model/serve.h"

#include "base/text.h"
#include "model/spec.h"

static const char *const allowances[] = { "host-image",           "host-ports",  "shell",
                                          "network-non-local",    "network-all", "shared-images",
                                          "registry-credentials", "opensandbox", NULL };

static int check_url(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *url = json_string_value(value);
    const char *host =
        text_after(url, "https://") ? text_after(url, "https://") : text_after(url, "http://");
    size_t length = host ? strcspn(host, "/?#@ \t\r\n") : 0;
    return length > 0 && (!host[length] || text_equal(host + length, "/"))
               ? 0
               : error_say(err, -EINVAL,
                           "give a URL with no path, such as https://cloche.example.com");
}

#define PATH(name, about)                                        \
    {                                                            \
        name, about, FIELD_TEXT, .min = 1, .max = MAX_PATH_BYTES \
    }
#define COUNT(name, about, least)                                  \
    {                                                              \
        name, about, FIELD_INTEGER, .min = (least), .max = 1000000 \
    }
#define SIZE(name, about, least)                                      \
    {                                                                 \
        name, about, FIELD_SIZE, .min = (least), .max = 1048576 * GIB \
    }
#define TIME(name, about, least)                                    \
    {                                                               \
        name, about, FIELD_DURATION, .min = (least), .max = 3600000 \
    }

const struct field serve_fields[] = {
    { "listen", "HOST:PORT or unix:PATH.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300,
      .max_items = 16 },
    PATH("tls_certificate", "A chain, as PEM."),
    PATH("tls_key", "Its key, as PEM."),
    { "public_url", "How callers reach it.", FIELD_TEXT, .min = 1, .max = 300, .check = check_url },
    { "node_url", "How the other nodes of its fleet reach it.", FIELD_TEXT, .min = 1, .max = 300,
      .check = check_url },
    TIME("lost_after_ms", "Of silence, after which its fleet takes it for lost.", 1000),
    { "domain", "Under which ports have host names.", FIELD_TEXT, .min = 1, .max = 200,
      .check = check_name },
    { "allow", "What of the host callers may reach.", FIELD_TEXT, SHAPE_LIST, .max_items = 64,
      .choices = allowances },
    { "folders", "DIR or DIR:ro.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = MAX_PATH_BYTES,
      .max_items = 256 },
    { "registries", "Hosts, or *.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 255,
      .max_items = 256 },
    COUNT("max_sandboxes", "Running or frozen.", 0),
    SIZE("max_memory_bytes", "The sum of their limits.", 0),
    SIZE("min_free_bytes", "Of real memory.", 0),
    COUNT("queue_length", "Starts that may wait for room.", 0),
    TIME("queue_timeout_ms", "How long each may.", 1),
    COUNT("quota_sandboxes", "For each owner.", 0),
    SIZE("quota_memory_bytes", "For each owner.", 0),
    SIZE("max_body_bytes", "Of JSON.", KIB),
    SIZE("max_upload_bytes", "Of a file, a tree or an archive.", 1),
    COUNT("max_connections", "For each address.", 1),
    TIME("client_timeout_ms", "With one that sends or takes nothing.", 300),
    TIME("grace_ms", "For the calls in hand, at a stop.", 0),
    { "model_url", "The base URL of the agent's model.", FIELD_TEXT, .min = 1, .max = 2000 },
    { "model", "Its name there.", FIELD_TEXT, .min = 1, .max = 300 },
    { "model_api", "What that URL speaks.", FIELD_TEXT,
      .choices = (const char *const[]){ "openai", "anthropic", NULL } },
    PATH("model_key_file", "Has its key."),
    { "model_context_tokens", "How many it can read and write at once.", FIELD_INTEGER, .min = 2048,
      .max = 100000000 },
    COUNT("model_output_tokens", "For one reply.", 16),
    { "model_no_vision", "It takes no images.", .type = FIELD_FLAG },
    { "private_ports", "No port is reached without a credential, whatever a spec says.",
      .type = FIELD_FLAG },
    { "quiet", "Log only errors.", .type = FIELD_FLAG },
    { "json", "Announce itself in JSON.", .type = FIELD_FLAG },
    { 0 },
};
