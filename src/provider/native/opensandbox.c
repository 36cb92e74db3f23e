/* What a spec means to an OpenSandbox server, and what it cannot mean there. */
#include <ctype.h>

#include "base/text.h"
#include "model/policy.h"
#include "model/reference.h"
#include "model/spec.h"
#include "provider/native/native.h"

enum { MAX_WORD_BYTES = 63 };

static int refuse(const char *field, const char *what, struct cloche_error *err)
{
    error_say(err, -EOPNOTSUPP, "%s: the opensandbox provider cannot give %s", field, what);
    return negative(error_blame(err, field));
}

static int check_rules(const json_t *rules, struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(rules); i++) {
        struct destination target;
        const char *text = get_text(json_array_get(rules, i), "target");
        if (destination_parse(text, &target, err) < 0)
            return negative(err->code);
        if (target.port || strpbrk(text, "[]") || text_equal(text, "*"))
            return refuse("network",
                          "a rule for a port or for *; name a host, an address or a CIDR", err);
    }
    return 0;
}

int opensandbox_check(const struct provider *provider, const json_t *spec, struct cloche_error *err)
{
    (void)provider;
    const char *image = get_text(spec, "image");
    const json_t *network = get_member(spec, "network");
    if (!image)
        return error_invalid(err, "image", "image: give the name that the server knows it by");
    if (image_kind_of(image, NULL) == IMAGE_SNAPSHOT)
        return refuse("image", "a snapshot; name an image", err);
    if (get_member(spec, "pull"))
        return refuse("pull", "a say in when its server pulls; leave it out", err);
    if (get_member(network, "ceiling") && !text_equal(get_text(network, "ceiling"), "all"))
        return refuse("network", "a ceiling; leave it out", err);
    return check_rules(get_member(network, "rules"), err);
}

static bool fits_in_metadata(const char *text)
{
    size_t length = strlen(text);
    for (size_t i = 0; i < length; i++)
        if (!isalnum((uint8_t)text[i]) && (i == 0 || i == length - 1 || !strchr("-_.", text[i])))
            return false;
    return length <= MAX_WORD_BYTES;
}

/* Without what the server cannot take: the record has every label, and a command gets every
 * variable as it starts. */
static json_t *select_texts(const json_t *map, bool (*fits)(const char *text))
{
    auto_json json_t *selected = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)map, key, value)
        if (json_is_string(value) && (!fits || (fits(key) && fits(json_string_value(value)))) &&
            json_object_set(selected, key, value) < 0)
            return NULL;
    return take_ptr(&selected);
}

static json_t *limits_of(const json_t *spec)
{
    const json_t *cpus = get_member(spec, "cpus");
    long long bytes = get_integer(spec, "memory_bytes", DEFAULT_MEMORY_BYTES);
    auto_json json_t *limits = json_pack("{s:o}", "memory", json_sprintf("%lldKi", bytes / 1024));
    long long thousandths = (long long)(json_number_value(cpus) * 1000 + 0.5);
    return cpus && set_member(limits, "cpu", json_sprintf("%lldm", thousandths)) < 0
               ? NULL
               : take_ptr(&limits);
}

static int set_policy(json_t *request, const json_t *network)
{
    bool open = network_allows_by_default(network);
    json_t *rules = get_member(network, "rules");
    if (open && json_array_size(rules) == 0)
        return 0;
    return set_member(request, "networkPolicy",
                      json_pack("{s:s,s:o}", "defaultAction", open ? "allow" : "deny", "egress",
                                rules ? json_incref(rules) : json_array()));
}

/* It has no timeout: the keeper sees to deadlines, and a stopped sandbox keeps its files. */
static json_t *request_for(const char *id, const struct launch *launch)
{
    const json_t *spec = launch->spec;
    auto_json json_t *request =
        json_pack("{s:{s:O},s:[s,s,s],s:o,s:o,s:o}", "image", "uri", get_member(spec, "image"),
                  "entrypoint", "tail", "-f", "/dev/null", "resourceLimits", limits_of(spec), "env",
                  select_texts(get_member(spec, "env"), NULL), "metadata",
                  select_texts(launch->labels, fits_in_metadata));
    return set_text(get_member(request, "metadata"), RENTAL_LABEL, id) < 0 ||
                   set_policy(request, get_member(spec, "network")) < 0
               ? NULL
               : take_ptr(&request);
}

static json_t *url_of(const char *domain)
{
    size_t length = strlen(domain);
    while (length > 0 && domain[length - 1] == '/')
        length--;
    if (length > 3 && strncmp(domain + length - 3, "/v1", 3) == 0 && domain[length - 4] != '/')
        length -= 3;
    return json_sprintf("%s%.*s/v1", strstr(domain, "://") ? "" : "http://", (int)length, domain);
}

json_t *opensandbox_terms(const char *id, const struct launch *launch)
{
    return json_pack("{s:{s:o,s:O*,s:o}}", "opensandbox", "url",
                     url_of(get_text(get_member(launch->spec, "opensandbox"), "domain")), "api_key",
                     get_member(launch->secrets, "opensandbox_key"), "request",
                     request_for(id, launch));
}
