/* The values of the flags for the network, ports and secrets. */
#include "base/text.h"
#include "cli/cli.h"
#include "model/network.h"
#include "model/secrets.h"

static json_t *network_of(struct cli *cli)
{
    return member_or_new(cli->args, "network", json_object);
}

OPTION_SETTER(set_network_option)
{
    return option_store(network_of(cli), option->key, text_to_json(value), err);
}

/* Adds each of a list with commas to array, as itself or with action as a rule. */
static int add_destinations(json_t *array, const char *list, const char *action,
                            struct cloche_error *err)
{
    auto_free char *copy = strdup(list);
    int r = copy ? 0 : -ENOMEM;
    for (char *rest = copy, *each = NULL; r == 0 && (each = strsep(&rest, ","));) {
        each += strspn(each, " ");
        if (destination_parse(each, &(struct destination){ 0 }, err) < 0)
            return negative(err->code);
        size_t at = text_equal(action, "deny") ? 0 : json_array_size(array);
        while (at < json_array_size(array) &&
               text_equal(get_text(json_array_get(array, at), "action"), "deny"))
            at++;
        r = json_array_insert_new(array, at,
                                  action ? json_pack("{s:s,s:s}", "action", action, "target", each)
                                         : json_string(each));
    }
    return r < 0 ? error_oom(err) : 0;
}

OPTION_SETTER(add_rule_option)
{
    return add_destinations(member_or_new(network_of(cli), "rules", json_array), value,
                            option->name, err);
}

OPTION_SETTER(add_rule_change)
{
    return add_destinations(member_or_new(cli->args, option->key, json_array), value, NULL, err);
}

OPTION_SETTER(add_no_proxy)
{
    return add_destinations(member_or_new(network_of(cli), option->key, json_array), value, NULL,
                            err);
}

/* [[ADDRESS:]HOST:]GUEST[/udp], read from the right. */
OPTION_SETTER(add_port)
{
    auto_free char *copy = strdup(value);
    char *protocol = copy;
    strsep(&protocol, "/");
    uint64_t ports[2] = { 0, 0 };
    char *rest = copy;
    bool understood = copy != NULL;
    for (size_t i = 0; understood && rest && i < ARRAY_SIZE(ports); i++) {
        char *colon = strrchr(rest, ':');
        const char *number = colon ? colon + 1 : take_ptr(&rest);
        understood = (i > 0 && !*number) || text_to_u64(number, UINT16_MAX, &ports[i]) == 0;
        if (colon)
            *colon = '\0';
    }
    if (!understood || !utf8_is_valid(value, strlen(value)))
        return option_refuse(-EINVAL, value,
                             "[ADDRESS:]HOST:GUEST[/udp], such as 8080:80, or 0:80 for a free port",
                             err);
    if (rest && *rest == '[' && rest[strlen(rest) - 1] == ']')
        *strrchr(++rest, ']') = '\0';
    json_t *port = json_pack("{s:s*,s:i,s:i,s:s*}", "host_address",
                             text_equal(rest, "localhost") ? NULL : rest, "host_port",
                             (int)ports[1], "guest_port", (int)ports[0], "protocol", protocol);
    return add_item(member_or_new(cli->args, option->key, json_array), port) < 0 ? error_oom(err)
                                                                                 : 0;
}

/* The entry of the secret whose name comes before separator; *rest is what follows. NULL if there
 * is none. What is wrong may be a value that was given by mistake, so it is not quoted. */
static json_t *secret_named(struct cli *cli, const char *value, char separator, const char **rest)
{
    size_t length = strcspn(value, "@=");
    auto_free char *name =
        length && value[length] == separator && utf8_is_valid(value, strlen(value))
            ? strndup(value, length)
            : NULL;
    *rest = value + length + 1;
    return name ? member_or_new(member_or_new(cli->args, "secrets", json_object), name, json_object)
                : NULL;
}

OPTION_SETTER(add_secret)
{
    (void)option;
    const char *hosts = NULL;
    json_t *secret = secret_named(cli, value, '@', &hosts);
    if (!secret)
        return error_say(err, -EINVAL,
                         "give NAME@HOST, such as API_TOKEN@api.example.com; the value comes from "
                         "your variable NAME");
    return add_destinations(member_or_new(secret, "hosts", json_array), hosts, NULL, err);
}

OPTION_SETTER(set_secret_places)
{
    (void)option;
    const char *list = NULL;
    json_t *secret = secret_named(cli, value, '=', &list);
    auto_free char *copy = secret ? strdup(list) : NULL;
    if (!copy)
        return error_say(err, -EINVAL, "give NAME=PLACES, such as API_TOKEN=header,query");
    for (char *rest = copy; rest;)
        if (add_item(member_or_new(secret, "in", json_array), json_string(strsep(&rest, ","))) < 0)
            return error_oom(err);
    return 0;
}

OPTION_SETTER(add_secret_header)
{
    (void)option;
    const char *header = NULL;
    json_t *secret = secret_named(cli, value, '=', &header);
    const char *colon = secret ? strchr(header, ':') : NULL;
    auto_free char *name = colon ? strndup(header, (size_t)(colon - header)) : NULL;
    if (!name)
        return error_say(err, -EINVAL,
                         "give NAME=HEADER, such as 'API_TOKEN=Authorization: Bearer " SECRET_SLOT
                         "'");
    return option_store(member_or_new(secret, "headers", json_object), name,
                        json_string(colon + 1 + strspn(colon + 1, " ")), err);
}

OPTION_SETTER(set_secret_source)
{
    (void)option;
    const char *stored = NULL;
    json_t *secret = secret_named(cli, value, '=', &stored);
    return secret ? option_store(secret, "stored", json_string(stored), err)
                  : error_say(err, -EINVAL, "give NAME=STORED, such as API_TOKEN=github");
}

OPTION_SETTER(drop_secret)
{
    (void)option;
    return option_store(member_or_new(cli->args, "secrets", json_object), value, json_null(), err);
}

OPTION_SETTER(drop_injections)
{
    (void)value;
    return member_or_new(cli->args, option->key, json_array) ? 0 : error_oom(err);
}

/* Each secret that it names is the caller's variable, unless another flag says otherwise. */
OPTION_SETTER(add_injection)
{
    json_t *injections = member_or_new(cli->args, option->key, json_array);
    json_t *injection = json_read(value, strlen(value));
    if (!injection)
        return error_say(err, -EINVAL, "give JSON such as %s",
                         "{\"hosts\": [\"a.example\"], \"headers\": {\"X-Key\": \"${KEY}\"}}");
    if (add_item(injections, injection) < 0)
        return error_oom(err);
    if (schema_check(injection_fields, injection, err) < 0)
        return negative(err->code);
    auto_json json_t *uses = injections_uses(injections);
    const char *name = NULL;
    json_t *places = NULL;
    json_object_foreach(uses, name, places)
        if (getenv(name) &&
            !member_or_new(member_or_new(cli->args, "secrets", json_object), name, json_object))
            return error_oom(err);
    return 0;
}

int cli_read_secrets(struct cli *cli, struct cloche_error *err)
{
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(cli->args, "secrets"), name, secret) {
        const char *value = getenv(name);
        if (!json_is_object(secret) || get_member(secret, "value") || get_member(secret, "stored"))
            continue;
        if (!get_member(secret, "hosts") && !get_member(cli->args, "injections"))
            return error_say(err, -EINVAL, "the secret %s has no hosts; add --secret %s@HOST", name,
                             name);
        if (!value || !*value)
            return error_say(err, -EINVAL, "--secret: your variable %s is %s; export it first",
                             name, value ? "empty" : "not set");
        if (option_store(secret, "value", text_to_json(value), err) < 0)
            return negative(err->code);
    }
    return 0;
}
