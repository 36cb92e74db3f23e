/* Cookies, between Chromium's form and the stored one. */
#include "pilot/pilot.h"

struct field {
    const char *stored;
    const char *chromium;
};

static const struct field cookie_fields[] = {
    { "name", "name" },
    { "value", "value" },
    { "domain", "domain" },
    { "path", "path" },
    { "secure", "secure" },
    { "http_only", "httpOnly" },
    { "expires_s", "expires" },
    { "same_site", "sameSite" },
    { "priority", "priority" },
    { "source_scheme", "sourceScheme" },
    { "source_port", "sourcePort" },
    { NULL },
};

static const struct field partition_fields[] = {
    { "site", "topLevelSite" },
    { "cross_site", "hasCrossSiteAncestor" },
    { NULL },
};

static json_t *rename_fields(const json_t *from, const struct field *field, bool storing)
{
    auto_json json_t *to = json_object();
    for (; field->stored; field++) {
        json_t *value = get_member(from, storing ? field->chromium : field->stored);
        if (value && json_object_set(to, storing ? field->stored : field->chromium, value) < 0)
            return NULL;
    }
    return take_ptr(&to);
}

static json_t *convert(const json_t *cookies, bool storing)
{
    auto_json json_t *all = json_array();
    size_t i = 0;
    const json_t *cookie = NULL;
    json_array_foreach(cookies, i, cookie) {
        /* Its partition ends with the page that made it. */
        if (get_flag(cookie, "partitionKeyOpaque"))
            continue;
        json_t *made = rename_fields(cookie, cookie_fields, storing);
        const json_t *partition = get_member(cookie, storing ? "partitionKey" : "partition");
        if (add_item(all, made) < 0 ||
            (partition && set_member(made, storing ? "partition" : "partitionKey",
                                     rename_fields(partition, partition_fields, storing)) < 0))
            return NULL;
        if (get_flag(cookie, "session"))
            json_object_del(made, "expires_s");
    }
    return take_ptr(&all);
}

int cookies_fetch(struct task *task)
{
    auto_json json_t *found = NULL;
    int r = cdp_call(task, &found, NULL, "Storage.getCookies", "{}");
    if (r < 0)
        return r;
    json_t *cookies = convert(get_member(found, "cookies"), true);
    if (!cookies)
        return task_oom(task);
    json_decref(task->pilot->sign_ins.cookies);
    task->pilot->sign_ins.cookies = cookies;
    return 0;
}

int cookies_restore(struct task *task)
{
    auto_json json_t *cookies = convert(task->pilot->sign_ins.cookies, false);
    if (!cookies)
        return task_oom(task);
    /* After a crash the profile's are up to half a minute old, and lack those of the session. */
    int r = cdp_call(task, NULL, NULL, "Storage.clearCookies", "{}");
    if (r < 0)
        return r;
    r = cdp_call(task, NULL, NULL, "Storage.setCookies", "{sO}", "cookies", cookies);
    if (r != -EPROTO)
        return r;
    /* One that this version of Chromium no longer accepts must not cost all the others. */
    for (size_t i = 0; i < json_array_size(cookies); i++) {
        r = cdp_call(task, NULL, NULL, "Storage.setCookies", "{s[O]}", "cookies",
                     json_array_get(cookies, i));
        if (r < 0 && r != -EPROTO)
            return r;
    }
    return 0;
}
