/* Between an image's config and a stack's defaults for commands. */
#include <stdio.h>

#include "base/text.h"
#include "model/spec.h"
#include "oci/oci.h"

static int read_diff_ids(const json_t *config, struct recipe *recipe, struct cloche_error *err)
{
    const json_t *ids = get_member(get_member(config, "rootfs"), "diff_ids");
    if (json_array_size(ids) != recipe->count)
        return error_say(err, -EBADMSG, "its config lists %zu layers, and its manifest %zu",
                         json_array_size(ids), recipe->count);
    for (size_t i = 0; i < recipe->count; i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        if (!digest_hex(id))
            return error_say(err, -EBADMSG, "its config lists a layer without a SHA-256 digest");
        snprintf(recipe->blobs[i].diff_id.text, DIGEST_SIZE, "%s", id);
    }
    return 0;
}

static json_t *read_env(const json_t *list)
{
    json_t *env = json_pack("{s:s}", "PATH", DEFAULT_PATH);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *variable = json_string_value(json_array_get(list, i));
        const char *equals = variable ? strchr(variable, '=') : NULL;
        if (equals && equals > variable)
            json_object_setn_new(env, variable, (size_t)(equals - variable),
                                 json_string(equals + 1));
    }
    return env;
}

/* Docker takes a string for a list of one, and [""] for none. */
static json_t *read_argv(json_t *value)
{
    auto_json json_t *argv = json_is_string(value) ? json_pack("[O]", value) : json_incref(value);
    bool blank =
        json_array_size(argv) == 1 && text_equal(json_string_value(json_array_get(argv, 0)), "");
    return blank || json_array_size(argv) == 0 ? NULL : take_ptr(&argv);
}

static json_t *read_defaults(const json_t *settings)
{
    const char *user = get_text(settings, "User");
    const char *workdir = get_text(settings, "WorkingDir");
    const char *shell = json_string_value(json_array_get(get_member(settings, "Shell"), 0));
    return json_pack(
        "{s:o,s:s,s:s*,s:o*,s:o*}", "env", read_env(get_member(settings, "Env")), "shell",
        shell && *shell ? shell : "/bin/sh", "user", user && *user ? user : NULL, "workdir",
        workdir && *workdir ? json_sprintf("%s%s", *workdir == '/' ? "" : "/", workdir) : NULL,
        "entrypoint", read_argv(get_member(settings, "Entrypoint")));
}

int config_to_stack(struct recipe *recipe, json_t **out, struct cloche_error *err)
{
    auto_json json_t *config = NULL;
    if (document_parse(&recipe->config, "config", &config, err) < 0 ||
        read_diff_ids(config, recipe, err) < 0)
        return negative(err->code);
    const char *os = get_text(config, "os");
    const char *architecture = get_text(config, "architecture");
    if ((os && *os && !text_equal(os, "linux")) ||
        (architecture && *architecture && !text_equal(architecture, native_architecture())))
        return error_say(err, -EOPNOTSUPP, "it is for %s/%s, and this machine is linux/%s",
                         os ? os : "linux", architecture ? architecture : "any",
                         native_architecture());
    const json_t *settings = get_member(config, "config");
    auto_json json_t *stack = read_defaults(settings);
    auto_json json_t *cmd = read_argv(get_member(settings, "Cmd"));
    /* An image may ask for nothing that a caller could not. */
    auto_json json_t *spec = json_pack("{s:s,s:{s:O?}}", "image", "checked", "main", "argv", cmd);
    if (json_object_update(spec, stack) < 0 || (cmd && json_object_set(stack, "cmd", cmd) < 0))
        return error_oom(err);
    int r = schema_check(spec_fields, spec, err);
    if (r < 0) {
        error_blame(err, "image");
        return error_wrap(err, r, "its config");
    }
    if (text_equal(get_text(get_member(settings, "Labels"), HOST_BASE_LABEL), "host") &&
        set_text(stack, "base", "host") < 0)
        return error_oom(err);
    *out = take_ptr(&stack);
    return 0;
}

int config_from_stack(const json_t *stack, json_t *config)
{
    static const char *const copied[][2] = {
        { "user", "User" },
        { "workdir", "WorkingDir" },
        { "entrypoint", "Entrypoint" },
        { "cmd", "Cmd" },
    };
    json_t *settings = member_or_new(config, "config", json_object);
    int r = set_text(config, "os", "linux") |
            set_text(config, "architecture", native_architecture()) |
            set_member(settings, "Env", json_array());
    for (size_t i = 0; i < ARRAY_SIZE(copied); i++) {
        json_object_del(settings, copied[i][1]);
        if (get_member(stack, copied[i][0]))
            r |= json_object_set(settings, copied[i][1], get_member(stack, copied[i][0]));
    }
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(stack, "env"), name, value) {
        if (!json_is_string(value))
            return -EILSEQ;
        r |= add_item(get_member(settings, "Env"),
                      json_sprintf("%s=%s", name, json_string_value(value)));
    }
    if (!text_equal(get_text(stack, "shell"), "/bin/sh"))
        r |= set_member(settings, "Shell", json_pack("[O,s]", get_member(stack, "shell"), "-c"));
    if (image_is_host(stack))
        r |= set_text(member_or_new(settings, "Labels", json_object), HOST_BASE_LABEL, "host");
    return r < 0 ? -ENOMEM : 0;
}
