/* Describing a schema as JSON Schema. It accepts all that schema_check() does, and some more. */
#include "model/schema.h"

// NOLINTBEGIN(misc-no-recursion): as deep as the schema
static json_t *describe_choices(const char *const *choices)
{
    json_t *list = json_array();
    for (; *choices; choices++)
        add_item(list, json_string(*choices));
    return json_pack("{s:s,s:o}", "type", "string", "enum", list);
}

static json_t *describe_string(const struct field *field, bool terse)
{
    if (field->choices && field->shape != SHAPE_MAP)
        return describe_choices(field->choices);
    if (terse)
        return json_pack("{s:s}", "type", "string");
    json_t *text = json_pack("{s:s,s:I,s:I}", "type", "string", "minLength", (json_int_t)field->min,
                             "maxLength", (json_int_t)field->max);
    return field->type == FIELD_TEXT
               ? text
               : json_pack("{s:[o,{s:s,s:[s],s:{s:{s:s}},s:b}]}", "anyOf", text, "type", "object",
                           "required", "base64", "properties", "base64", "type", "string",
                           "additionalProperties", false);
}

static json_t *describe_value(const struct field *field, bool terse)
{
    if (field->type == FIELD_FLAG)
        return json_pack("{s:s}", "type", "boolean");
    if (field->type == FIELD_NUMBER)
        return json_pack("{s:s,s:f,s:f}", "type", "number", "minimum", (double)field->min / 1000,
                         "maximum", (double)field->max / 1000);
    if (field->type < FIELD_NUMBER)
        return json_pack("{s:s,s:I,s:o*}", "type", "integer", "minimum", (json_int_t)field->min,
                         "maximum", terse ? NULL : json_integer(field->max));
    return field->type <= FIELD_BYTES    ? describe_string(field, terse)
           : field->type == FIELD_OBJECT ? schema_describe(field->fields, terse, NULL, NULL)
                                         : json_object();
}

static json_t *or_null(json_t *schema)
{
    return json_pack("{s:[o,{s:s}]}", "anyOf", schema, "type", "null");
}

json_t *field_describe(const struct field *field, bool terse)
{
    json_t *value = describe_value(field, terse);
    json_t *most =
        terse || field->shape == SHAPE_ONE ? NULL : json_integer((json_int_t)field->max_items);
    if (field->shape == SHAPE_LIST)
        return json_pack("{s:s,s:o,s:o*}", "type", "array", "items", value, "maxItems", most);
    if (field->shape == SHAPE_MAP)
        return json_pack("{s:s,s:o,s:o*,s:o*}", "type", "object", "additionalProperties",
                         field->nullable_items ? or_null(value) : value, "maxProperties", most,
                         "propertyNames", field->choices ? describe_choices(field->choices) : NULL);
    return value;
}

struct describer {
    json_t *schema;
    bool terse;
    bool (*wanted)(const struct field *field, const void *context);
    const void *context;
};

static int add_property(const struct field *field, void *context)
{
    struct describer *self = context;
    if (self->wanted && !self->wanted(field, self->context))
        return 0;
    json_t *property = field_describe(field, self->terse);
    if (!field->required && !self->terse && field->type != FIELD_ANY)
        property = or_null(property);
    int r = set_text(property, "description", field->about);
    r |= set_member(get_member(self->schema, "properties"), field->name, property);
    if (field->required)
        r |=
            add_item(member_or_new(self->schema, "required", json_array), json_string(field->name));
    return r;
}

json_t *schema_describe(const struct field *fields, bool terse,
                        bool (*wanted)(const struct field *field, const void *context),
                        const void *context)
{
    auto_json json_t *schema =
        json_pack("{s:s,s:{},s:b}", "type", "object", "properties", "additionalProperties", false);
    struct describer self = { schema, terse, wanted, context };
    return schema_each(fields, add_property, &self) < 0 ? NULL : take_ptr(&schema);
}
// NOLINTEND(misc-no-recursion)
