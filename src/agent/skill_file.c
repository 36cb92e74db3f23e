/* Reading a SKILL.md: YAML between two lines of three hyphens, and then Markdown. Events are read,
 * and no document is built, so an alias is never expanded. */
#include <yaml.h>

#include "agent/internal.h"
#include "model/skill.h"

enum { MAX_DEPTH = 8 };

/* What follows text's first line if that is a fence, else NULL. */
static const char *after_fence(const char *text)
{
    const char *rest = text_after(text, "---");
    rest = rest ? rest + strspn(rest, " \t\r") : NULL;
    return !rest || !*rest ? rest : text_after(rest, "\n");
}

struct front {
    json_t *members; /* of the top mapping; what is no scalar is null */
    json_t *key;     /* whose value comes next, or NULL */
    int depth;
};

static int take(struct front *self, const yaml_event_t *event, struct cloche_error *err)
{
    bool opens =
        event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT;
    bool scalar = event->type == YAML_SCALAR_EVENT;
    int depth = self->depth;
    self->depth +=
        opens - (event->type == YAML_MAPPING_END_EVENT) - (event->type == YAML_SEQUENCE_END_EVENT);
    if (self->depth > MAX_DEPTH)
        return error_say(err, -EINVAL, "its front matter is nested too deeply");
    if (depth > 1 || !(opens || scalar || event->type == YAML_ALIAS_EVENT) ||
        (depth == 0 && event->type == YAML_MAPPING_START_EVENT))
        return 0;
    if (depth == 0 || (!self->key && !scalar))
        return error_say(err, -EINVAL, "its front matter is not of names and values");
    const char *text = scalar ? (const char *)event->data.scalar.value : NULL;
    if (text && strlen(text) != event->data.scalar.length)
        return error_say(err, -EINVAL, "its front matter has a NUL");
    if (!self->key)
        return (self->key = json_string(text)) ? 0 : error_oom(err);
    auto_json json_t *key = take_ptr(&self->key);
    if (json_object_get(self->members, json_string_value(key)))
        return error_say(err, -EINVAL, "it has '%.64s' twice", json_string_value(key));
    return set_text(self->members, json_string_value(key), text) < 0 ? error_oom(err) : 0;
}

static int read_front(const char *text, size_t size, json_t *members, struct cloche_error *err)
{
    struct front self = { members };
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_oom(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    int r = 0;
    for (bool ended = false; r == 0 && !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            r = error_say(err, -EINVAL, "line %zu is not YAML: %s", parser.problem_mark.line + 2,
                          parser.problem ? parser.problem : "out of memory");
            if (parser.problem && text_after(parser.problem, "mapping values"))
                error_advise(err, "put quotes around a value that has a colon in it");
            break;
        }
        ended = event.type == YAML_STREAM_END_EVENT;
        r = take(&self, &event, err);
        yaml_event_delete(&event);
    }
    json_decref(self.key);
    yaml_parser_delete(&parser);
    return r;
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += ((uint8_t)*text & 0xc0) != 0x80;
    return count;
}

static int read_skill(const char *content, json_t *members, struct cloche_error *err)
{
    const char *unmarked = text_after(content, "\xef\xbb\xbf");
    const char *front = after_fence(unmarked ? unmarked : content), *end = front;
    while (end && !after_fence(end))
        end = strchr(end, '\n') ? strchr(end, '\n') + 1 : NULL;
    if (!end)
        return error_say(err, -EINVAL, "it must start with front matter, between two lines of ---");
    if (read_front(front, (size_t)(end - front), members, err) < 0)
        return negative(err->code);
    const char *name = get_text(members, "name"), *about = get_text(members, "description");
    if (!name || !about || !about[strspn(about, " \t\r\n")])
        return error_say(err, -EINVAL, "its front matter needs a name and a description");
    if (count_characters(about) > MAX_SKILL_DESCRIPTION_CHARACTERS)
        return error_say(err, -EINVAL, "its description has more than %d characters",
                         MAX_SKILL_DESCRIPTION_CHARACTERS);
    return skill_check_name(name, err);
}

int skill_file_read(const char *content, json_t **out, struct cloche_error *err)
{
    auto_json json_t *members = json_object();
    int r = read_skill(content, members, err);
    if (r < 0) {
        error_wrap(err, r, "content");
        return negative(error_blame(err, "content"));
    }
    /* A block of YAML ends with a line break. */
    const char *about = get_text(members, "description");
    size_t length = strlen(about);
    while (strchr(" \t\r\n", about[length - 1]))
        length--;
    *out = json_pack("{s:O,s:s%,s:s}", "name", get_member(members, "name"), "description", about,
                     length, "content", content);
    return *out ? 0 : error_oom(err);
}
