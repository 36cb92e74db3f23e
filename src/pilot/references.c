/* The names, such as e12, by which the tree points at elements. An element keeps its name for as
 * long as its document lasts, and a session never gives a name twice, so a stale one hits nothing.
 * tab->references maps "DOCUMENT:NODE" to the number, and the name to [document, node]. */
#include <inttypes.h>
#include <stdio.h>

#include "pilot/pilot.h"

enum { MAX_REFERENCES = 50000 };

int64_t reference_for(struct task *task, int64_t document, int64_t node)
{
    json_t **table = &task->tab->references;
    char place[48], name[SHORT_ID_SIZE];
    snprintf(place, sizeof(place), "%" PRId64 ":%" PRId64, document, node);
    int64_t number = get_integer(*table, place, 0);
    if (number)
        return number;
    if (!*table)
        *table = json_object();
    /* Members keep their order, so these are the two of the oldest reference. */
    while (json_object_size(*table) >= 2 * MAX_REFERENCES)
        for (int i = 0; i < 2; i++)
            json_object_del(*table, json_object_iter_key(json_object_iter(*table)));
    number = ++task->session->last_reference;
    snprintf(name, sizeof(name), "e%" PRId64, number);
    if (set_member(*table, name, json_pack("[II]", (json_int_t)document, (json_int_t)node)) < 0 ||
        set_integer(*table, place, number) < 0)
        return 0;
    return number;
}

int reference_stale(struct task *task, const char *name)
{
    return task_fail(task, "reference_not_found",
                     "'%s' is not an element of this page, or no longer; observe it again", name);
}

int reference_resolve(struct task *task, const char *name, struct element *out)
{
    const json_t *place = get_member(task->tab->references, name);
    const struct frame *frame = NULL;
    TAILQ_FOREACH(frame, &task->tab->frames, entry)
        if (frame->document == json_integer_value(json_array_get(place, 0))) {
            *out = (struct element){ *frame, json_integer_value(json_array_get(place, 1)) };
            return 0;
        }
    return reference_stale(task, name);
}

int reference_ask(struct task *task, const char *name, const char *function, const char *argument,
                  struct element *element, json_t **said)
{
    int r = reference_resolve(task, name, element);
    if (r == 0)
        r = script_call(task, element, function, argument, said);
    if (r == -EPROTO || text_equal(json_string_value(*said), "stale"))
        return reference_stale(task, name);
    return r;
}
