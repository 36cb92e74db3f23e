/* From a request for a sandbox to a spec. */
#include "model/spec.h"
#include "model/units.h"
#include "server/opensandbox/egress.h"

#define RENEWAL_EXTENSION "access.renew.extend.seconds"
#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif
enum { MIN_TIMEOUT_SECONDS = 60, MIN_RENEWAL_SECONDS = 300, MAX_RENEWAL_SECONDS = 86400 };

static int check_refused(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key, (void)value;
    return error_typed(err, -EINVAL, "SANDBOX::API_NOT_SUPPORTED",
                       "this server does not support that; leave it out");
}

#define REFUSED(name)                                                     \
    {                                                                     \
        name, .type = FIELD_ANY, .max = INT32_MAX, .check = check_refused \
    }
#define TEXT_MAP(name, ...)                                                                    \
    {                                                                                          \
        name, .type = FIELD_TEXT, SHAPE_MAP, .max = 128 * KIB, .max_items = 10000, __VA_ARGS__ \
    }

static const struct field image_fields[] = {
    { "uri", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    REFUSED("auth"),
    { 0 },
};

static const struct field platform_fields[] = {
    { "os", .type = FIELD_TEXT, .required = true,
      .choices = (const char *const[]){ "linux", NULL } },
    { "arch", .type = FIELD_TEXT, .required = true,
      .choices = (const char *const[]){ ARCHITECTURE, NULL } },
    { 0 },
};

static const struct field renewal_fields[] = {
    { "extendSeconds", .type = FIELD_INTEGER, .required = true, .min = MIN_RENEWAL_SECONDS,
      .max = MAX_RENEWAL_SECONDS },
    { 0 },
};

static const struct field lifecycle_fields[] = {
    { "renewalPolicy", .type = FIELD_OBJECT, .fields = renewal_fields },
    REFUSED("preStart"),
    REFUSED("periodic"),
    REFUSED("idlePolicy"),
    { 0 },
};

static const struct field request_fields[] = {
    REFUSED("templateId"),
    { "networkPolicy", .type = FIELD_OBJECT, .fields = policy_fields },
    { "credentialProxy", .type = FIELD_OBJECT, .fields = credential_proxy_fields },
    { "image", .type = FIELD_OBJECT, .fields = image_fields },
    { "snapshotId", .type = FIELD_TEXT, .min = 1, .max = MAX_NAME_BYTES },
    { "entrypoint", .type = FIELD_TEXT, SHAPE_LIST, .max = 128 * KIB, .max_items = 1024 },
    { "timeout", .type = FIELD_INTEGER, .min = MIN_TIMEOUT_SECONDS, .max = MAX_DURATION_MS / 1000 },
    TEXT_MAP("resourceLimits"),
    /* They only guide a scheduler. */
    TEXT_MAP("resourceRequests"),
    TEXT_MAP("env"),
    TEXT_MAP("metadata", .check = check_metadata),
    TEXT_MAP("extensions"),
    { "secureAccess", .type = FIELD_FLAG },
    { "platform", .type = FIELD_OBJECT, .fields = platform_fields },
    { "lifecycle", .type = FIELD_OBJECT, .fields = lifecycle_fields },
    { "volumes", .type = FIELD_ANY, SHAPE_LIST, .max = 64 * KIB, .max_items = MAX_MOUNTS },
    { 0 },
};

/* As Kubernetes writes them: 500m, 1.5, 2Gi, 1G. Returns -1 for anything else. */
static double quantity_of(const char *text)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = { { "", 1 },        { "m", 1e-3 },    { "k", 1e3 },    { "K", 1e3 },
                  { "M", 1e6 },     { "G", 1e9 },     { "T", 1e12 },   { "Ki", 0x1p10 },
                  { "Mi", 0x1p20 }, { "Gi", 0x1p30 }, { "Ti", 0x1p40 } };
    char number[24];
    int64_t thousandths = 0;
    size_t length = strspn(text, "0123456789.");
    if (text_format(number, sizeof(number), "%.*s", (int)length, text) < 0 ||
        decimal_parse(number, &thousandths) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(units); i++)
        if (text_equal(text + length, units[i].suffix))
            return LESSER((double)thousandths * units[i].factor / 1000, 1e18);
    return -1;
}

static int set_limits(json_t *limits, json_t *spec, struct cloche_error *err)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(limits, name, value) {
        double amount = quantity_of(json_string_value(value));
        const char *field = text_equal(name, "cpu")                              ? "cpus"
                            : text_equal(name, "memory")                         ? "memory_bytes"
                            : text_has_word("disk ephemeral-storage", " ", name) ? "disk_bytes"
                                                                                 : NULL;
        if (!field && text_equal(json_string_value(value), "0"))
            continue;
        if (!field)
            return error_invalid(
                err, "resourceLimits",
                "resourceLimits: '%.64s' is not supported; use cpu, memory or disk", name);
        if (amount < 0)
            return error_invalid(err, "resourceLimits",
                                 "resourceLimits: %s: give a quantity such as 2, 500m or 512Mi",
                                 name);
        if (set_member(spec, field,
                       text_equal(field, "cpus") ? json_real(amount)
                                                 : json_integer((json_int_t)amount)) < 0)
            return error_oom(err);
    }
    return 0;
}

static int set_facts(const json_t *body, json_t *spec, struct cloche_error *err)
{
    const json_t *extensions = get_member(body, "extensions");
    const json_t *policy = get_member(get_member(body, "lifecycle"), "renewalPolicy");
    const char *text = get_text(extensions, RENEWAL_EXTENSION);
    uint64_t seconds = 0;
    if (text &&
        (text_to_u64(text, MAX_RENEWAL_SECONDS, &seconds) < 0 || seconds < MIN_RENEWAL_SECONDS))
        return error_invalid(err, "extensions", "extensions: " RENEWAL_EXTENSION ": give %d to %d",
                             MIN_RENEWAL_SECONDS, MAX_RENEWAL_SECONDS);
    if (get_member(extensions, "poolRef"))
        return error_wrap(err, check_refused(NULL, NULL, err), "extensions: poolRef");
    json_t *facts = json_pack(
        "{s:{s:O*,s:O*,s:b,s:I}}", "opensandbox", "extensions",
        json_object_size(extensions) ? extensions : NULL, "platform", get_member(body, "platform"),
        "secure_access", get_flag(body, "secureAccess"), "renewal_ms",
        (json_int_t)get_integer(policy, "extendSeconds", (int64_t)seconds) * 1000);
    return set_member(spec, "metadata", facts) < 0 ? error_oom(err) : 0;
}

/* The empty entrypoint keeps the image's own from going before the request's. */
static json_t *spec_for(const json_t *body)
{
    const char *snapshot = get_text(body, "snapshotId");
    json_t *argv = get_member(body, "entrypoint");
    return json_pack(
        "{s:o,s:O*,s:[],s:{s:o},s:b,s:o*,s:s,s:O*,s:O*}", "image",
        snapshot ? json_sprintf(SNAPSHOT_PREFIX "%s", snapshot)
                 : json_incref(get_member(get_member(body, "image"), "uri")),
        "disk_only", snapshot ? json_true() : NULL, "entrypoint", "main", "argv",
        argv ? json_incref(argv) : json_pack("[s,s,s]", "tail", "-f", "/dev/null"),
        "stop_with_main", true, "ttl_ms",
        get_member(body, "timeout") ? json_integer(get_integer(body, "timeout", 0) * 1000) : NULL,
        "on_expiry", "remove", "env", get_member(body, "env"), "labels",
        get_member(body, "metadata"));
}

PARLEY_HANDLER(osb_create)
{
    const json_t *body = self->body;
    if (schema_check(request_fields, body, err) < 0)
        return negative(err->code);
    if (!get_member(body, "image") == !get_member(body, "snapshotId"))
        return error_invalid(err, "image", "give either image or snapshotId");
    auto_json json_t *spec = spec_for(body);
    if (!spec)
        return error_oom(err);
    if (set_limits(get_member(body, "resourceLimits"), spec, err) < 0 ||
        set_facts(body, spec, err) < 0 || egress_translate(body, spec, err) < 0 ||
        volumes_translate(self, spec, err) < 0)
        return negative(err->code);
    const json_t *made = parley_ask(self, "sandbox.create", take_ptr(&spec), err);
    if (!made && error_is(err, "forbidden") && text_equal(err->field, "mounts")) {
        err->code = -EINVAL;
        error_retype(err, "VOLUME::HOST_PATH_NOT_ALLOWED");
    }
    return made ? parley_answer(self, 202, sandbox_describe(made), err) : negative(err->code);
}
