/* From a query or a body to an operation's arguments, which the operation checks. In a query a list
 * is its name repeated, and a member is NAME[KEY]=VALUE. */
#include "base/text.h"
#include "server/rest/internal.h"

/* What is not of the field's type stays text, for the schema to refuse in its own words. */
static json_t *read_value(const struct field *field, const char *text, size_t size)
{
    enum field_type type = field ? field->type : FIELD_TEXT;
    bool whole = strlen(text) == size;
    if (type == FIELD_FLAG && whole &&
        (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0))
        return json_boolean(strcasecmp(text, "true") == 0);
    json_t *value = NULL;
    struct cloche_error ignored;
    if ((type > FIELD_FLAG && type <= FIELD_NUMBER) || type >= FIELD_OBJECT)
        BEST_EFFORT(json_read_bounded(text, size, &value, &ignored));
    return value && !json_is_null(value) ? value : bytes_to_json(text, size);
}

static int refuse_twice(const char *name, struct cloche_error *err)
{
    return error_invalid(err, name, "%s: it is given twice", name);
}

static int store(json_t *object, const char *key, const struct field *field, json_t *value,
                 struct cloche_error *err)
{
    auto_json json_t *taken = value;
    bool list = field && field->shape == SHAPE_LIST;
    if (!list && json_object_get(object, key))
        return refuse_twice(key, err);
    int r = list ? json_array_append(member_or_new(object, key, json_array), value)
                 : json_object_set(object, key, value);
    return r < 0 ? error_invalid(err, key, "the parameter '%s' is not understood", key) : 0;
}

/* A map also takes NAME=KEY=VALUE, as the command line's flags do. */
static int add_parameter(const struct field *fields, struct http_parameter *parameter, json_t *args,
                         struct cloche_error *err)
{
    char *key = (char *)parameter->name.data;
    char *value = (char *)parameter->value.data;
    if (strlen(key) != parameter->name.size)
        return error_say(err, -EINVAL, "the name of a parameter holds a NUL byte");
    bool bracketed = strchr(key, '[') && key[parameter->name.size - 1] == ']';
    if (bracketed)
        key[parameter->name.size - 1] = '\0';
    const char *name = strsep(&key, bracketed ? "[" : "");
    const struct field *field = schema_find(fields, name);
    if (!key && field && field->shape == SHAPE_MAP && strchr(value, '='))
        key = strsep(&value, "=");
    size_t size = parameter->value.size - (size_t)(value - (char *)parameter->value.data);
    if (!key)
        return store(args, name, field, read_value(field, value, size), err);
    const struct field *member = !field                      ? NULL
                                 : field->shape == SHAPE_MAP ? field
                                 : field->fields             ? schema_find(field->fields, key)
                                                             : NULL;
    return store(member_or_new(args, name, json_object), key, member,
                 read_value(member, value, size), err);
}

int arguments_from_query(const struct field *fields, const char *query, json_t *args,
                         struct cloche_error *err)
{
    AUTO(http_parameter_clear) struct http_parameter each = { 0 };
    int r = 0;
    while ((r = http_next_parameter(&query, &each)) > 0)
        if (!text_equal((char *)each.name.data, TOKEN_PARAMETER) &&
            add_parameter(fields, &each, args, err) < 0)
            return negative(err->code);
    return r < 0 ? error_say(err, r, "the query has a broken escape; write %% as %%25") : 0;
}

int arguments_from_body(const struct buffer *body, json_t *args, struct cloche_error *err)
{
    auto_json json_t *given = NULL;
    int r = body->size ? json_read_bounded(body->data, body->size, &given, err) : 0;
    if (r < 0)
        return error_wrap(err, r, "the body");
    if (given && !json_is_object(given))
        return error_say(err, -EINVAL, "the body must be a JSON object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value)
        if (json_object_get(args, key))
            return refuse_twice(key, err);
    return given && json_object_update(args, given) < 0 ? error_oom(err) : 0;
}
