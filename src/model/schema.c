/* Checking arguments against a schema. Trusts the schema and not the arguments. */
#include "model/schema.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "model/units.h"

// NOLINTBEGIN(misc-no-recursion): as deep as the schema, whatever the input

const struct field *schema_find(const struct field *fields, const char *name)
{
    for (; fields->name || fields->fields; fields++) {
        const struct field *found = fields->name ? NULL : schema_find(fields->fields, name);
        if (found || text_equal(fields->name, name))
            return found ? found : fields;
    }
    return NULL;
}

static struct phrase amount_format(enum field_type type, int64_t amount)
{
    if (type == FIELD_SIZE && amount >= 0)
        return size_format((uint64_t)amount);
    if (type == FIELD_DURATION && amount >= 0)
        return duration_format(amount);
    struct phrase plain;
    if (type == FIELD_NUMBER)
        snprintf(plain.text, sizeof(plain.text), "%g", (double)amount / 1000);
    else
        snprintf(plain.text, sizeof(plain.text), "%" PRId64, amount);
    return plain;
}

static int check_amount(const struct field *field, const json_t *value, struct cloche_error *err)
{
    bool fractional = field->type == FIELD_NUMBER;
    if (fractional ? !json_is_number(value) : !json_is_integer(value))
        return error_say(err, -EINVAL, "must be a %snumber", fractional ? "" : "whole ");
    double thousandths = LESSER(GREATER(json_number_value(value) * 1000, -1e18), 1e18);
    int64_t amount = fractional ? (int64_t)thousandths : json_integer_value(value);
    if (amount >= field->min && amount <= field->max)
        return 0;
    return error_say(
        err, -EINVAL, "%s is out of range; use %s to %s", amount_format(field->type, amount).text,
        amount_format(field->type, field->min).text, amount_format(field->type, field->max).text);
}

static int check_choice(const char *const *choices, const char *word, struct cloche_error *err)
{
    if (!choices || text_index(choices, word) >= 0)
        return 0;
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; choices[i]; i++)
        buffer_add_format(&list, "%s%s", i ? ", " : "", choices[i]);
    return buffer_text(&list) ? error_say(err, -EINVAL, "'%s' is not known; use one of: %s", word,
                                          (char *)list.data)
                              : error_oom(err);
}

static int check_string(const struct field *field, const json_t *value, struct cloche_error *err)
{
    auto_buffer struct buffer bytes = { 0 };
    if ((field->type == FIELD_TEXT && !json_is_string(value)) || bytes_from_json(value, &bytes) < 0)
        return error_say(err, -EINVAL, "must be a string%s",
                         field->type == FIELD_TEXT ? " of UTF-8" : " or {\"base64\": \"...\"}");
    const char *text = buffer_text(&bytes);
    if (!text)
        return error_oom(err);
    if (field->type != FIELD_BYTES && strlen(text) != bytes.size)
        return error_say(err, -EINVAL, "must not hold a NUL byte");
    if (field->choices && field->shape != SHAPE_MAP)
        return check_choice(field->choices, text, err);
    if (bytes.size < (size_t)field->min)
        return error_say(err, -EINVAL, "must not be empty");
    if (bytes.size > (size_t)field->max)
        return error_say(err, -EINVAL, "'%.32s...' is %zu bytes long; the limit is %" PRId64, text,
                         bytes.size, field->max);
    return 0;
}

static int check_size_of_any(const struct field *field, const json_t *value,
                             struct cloche_error *err)
{
    size_t size = json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
    if (size > (size_t)field->max)
        return error_say(err, -EINVAL, "is %zu bytes long; the limit is %" PRId64, size,
                         field->max);
    return 0;
}

static int check_value(const struct field *field, const char *key, const json_t *value,
                       struct cloche_error *err)
{
    int r = 0;
    if (field->type == FIELD_FLAG)
        r = json_is_boolean(value) ? 0 : error_say(err, -EINVAL, "must be true or false");
    else if (field->type <= FIELD_NUMBER)
        r = check_amount(field, value, err);
    else if (field->type <= FIELD_BYTES)
        r = check_string(field, value, err);
    else if (field->type == FIELD_OBJECT)
        r = schema_check(field->fields, value, err);
    else
        r = check_size_of_any(field, value, err);
    return r == 0 && field->check ? field->check(key, value, err) : r;
}

static int check_map(const struct field *field, const json_t *map, struct cloche_error *err)
{
    const char *key = NULL;
    json_t *item = NULL;
    json_object_foreach((json_t *)map, key, item) {
        int r = check_choice(field->choices, key, err);
        if (r < 0)
            return r;
        if (field->nullable_items && json_is_null(item))
            continue;
        r = check_value(field, key, item, err);
        if (r < 0)
            return error_wrap(err, r, "'%.64s'", key);
    }
    return 0;
}

static int check_field(const struct field *field, const json_t *value, struct cloche_error *err)
{
    if (!value)
        return field->required ? error_say(err, -EINVAL, "is required") : 0;
    if (field->shape == SHAPE_ONE)
        return check_value(field, NULL, value, err);
    bool map = field->shape == SHAPE_MAP;
    if (map ? !json_is_object(value) : !json_is_array(value))
        return error_say(err, -EINVAL, "must be an %s", map ? "object" : "array");
    size_t count = map ? json_object_size(value) : json_array_size(value);
    if (count > field->max_items)
        return error_say(err, -EINVAL, "has %zu items; the limit is %zu", count, field->max_items);
    if (map)
        return check_map(field, value, err);
    int r = 0;
    for (size_t i = 0; r == 0 && i < count; i++)
        r = check_value(field, NULL, json_array_get(value, i), err);
    return r;
}

static int check_fields(const struct field *fields, const json_t *object, struct cloche_error *err)
{
    for (; fields->name || fields->fields; fields++) {
        int r = fields->name ? check_field(fields, get_member(object, fields->name), err)
                             : check_fields(fields->fields, object, err);
        if (r < 0 && fields->name) {
            error_blame(err, fields->name);
            return error_wrap(err, r, "%s", fields->name);
        }
        if (r < 0)
            return r;
    }
    return 0;
}

static int add_name(const struct field *field, void *context)
{
    struct buffer *names = context;
    buffer_add_format(names, "%s%s", names->size ? ", " : "", field->name);
    return 0;
}

/* A model or a person can then mend the call without the manual. */
static int advise_on_fields(const struct field *fields, struct cloche_error *err)
{
    auto_buffer struct buffer names = { 0 };
    BEST_EFFORT(schema_each(fields, add_name, &names));
    return names.size && buffer_text(&names)
               ? error_advise(err, "the fields are %s", (char *)names.data)
               : error_advise(err, "there are no fields");
}

int schema_check(const struct field *fields, const json_t *object, struct cloche_error *err)
{
    if (!json_is_object(object)) {
        error_say(err, -EINVAL, "expected a JSON object");
        return advise_on_fields(fields, err);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)object, key, value)
        if (!schema_find(fields, key)) {
            error_invalid(err, key, "unknown field '%.64s'", key);
            return advise_on_fields(fields, err);
        }
    return check_fields(fields, object, err);
}

int schema_each(const struct field *fields, int (*visit)(const struct field *field, void *context),
                void *context)
{
    int r = 0;
    for (; r == 0 && (fields->name || fields->fields); fields++)
        r = fields->name ? visit(fields, context) : schema_each(fields->fields, visit, context);
    return r;
}
// NOLINTEND(misc-no-recursion)

json_t *schema_select(const struct field *fields, const json_t *object)
{
    auto_json json_t *selected = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)object, key, value)
        if (!json_is_null(value) && schema_find(fields, key) &&
            json_object_set(selected, key, value) < 0)
            return NULL;
    return take_ptr(&selected);
}
