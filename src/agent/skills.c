/* Offering skills to the model, and the turns that write one. A model that writes a skill has no
 * other tool, and its draft is offered to nobody until whoever manages the computer activates it.
 */
#include "agent/internal.h"

int skills_offer(struct run *run, struct cloche_error *err)
{
    auto_json json_t *offered = NULL;
    if (step_call(run, "agent.skills", json_object(), &offered, err) < 0)
        return negative(err->code);
    if (!(run->skills = conceal_json(run->hidden, get_member(offered, "items"))))
        return error_oom(err);
    if (json_array_size(run->skills))
        buffer_add_text(&run->instructions,
                        "\n\nThe user has these skills for you. If one fits the goal, read it with "
                        "read_skill first, and follow it.");
    size_t i = 0;
    const json_t *skill = NULL;
    json_array_foreach(run->skills, i, skill)
        buffer_add_format(&run->instructions, "\n- %s: %s", get_text(skill, "skill"),
                          get_text(skill, "description"));
    return 0;
}

int skill_save(struct run *run, const char *content, struct cloche_error *err)
{
    auto_json json_t *skill = NULL;
    const char *wanted = get_text(run->work->turn, "skill");
    if (skill_file_read(content, &skill, err) < 0)
        return negative(err->code);
    if (wanted && !text_equal(get_text(skill, "name"), wanted))
        return error_invalid(err, "content", "content: its name must be %s", wanted);
    int r = run->drafted ? error_say(err, -EEXIST, "the draft is saved already")
                         : assignment_add_draft(run->work, skill, err);
    run->drafted |= r == 0;
    return r;
}

static int recall_turn(struct run *run, struct buffer *out, struct cloche_error *err)
{
    static const char *const told[] = { "type", "text",   "tool",    "arguments", "error",
                                        "page", "reason", "summary", NULL };
    enum { MAX_BYTES = 300 };
    auto_json json_t *page = NULL;
    do {
        json_t *args = json_pack("{s:O,s:s*}", "turn", run->work->material, "cursor",
                                 get_text(page, "next_cursor"));
        json_decref(take_ptr(&page));
        if (step_call(run, "agent.events", args, &page, err) < 0)
            return negative(err->code);
        size_t i = 0;
        json_t *event = NULL;
        json_array_foreach(get_member(page, "items"), i, event) {
            auto_json json_t *brief = json_object();
            if (get_text(event, "page"))
                set_member(event, "page", text_clip(get_text(event, "page"), 4 * MAX_BYTES));
            if (get_text(event, "tool") && get_text(event, "text"))
                set_member(event, "text", text_clip(get_text(event, "text"), MAX_BYTES));
            out->failed |= copy_members(brief, event, told) < 0;
            json_write(brief, out);
            buffer_add_text(out, "\n");
        }
    } while (json_array_size(get_member(page, "items")));
    return 0;
}

static int watch_person(struct run *run, struct buffer *out, struct cloche_error *err)
{
    const char *goal = get_text(run->work->turn, "goal");
    auto_json json_t *steps = NULL;
    struct cloche_error ignored;
    if (assignment_request_lesson(run->work, goal, err) < 0)
        return negative(err->code);
    /* Taking the recording ends it, which a cancel must too. */
    int r = step_await_person(run, goal, NULL, err);
    if (assignment_take_lesson(run->work, &steps, r < 0 ? &ignored : err) < 0 || r < 0)
        return negative(err->code);
    if (json_array_size(steps) == 0)
        return error_typed(err, -ENODATA, "not_recorded",
                           "the person did not consent to a recording, or did nothing");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_write(json_array_get(steps, i), out);
        buffer_add_text(out, "\n");
    }
    return 0;
}

static int add_record(struct run *run, bool taught, struct buffer *out, struct cloche_error *err)
{
    auto_buffer struct buffer lines = { 0 };
    auto_json json_t *marked = json_object();
    if ((taught ? watch_person : recall_turn)(run, &lines, err) < 0)
        return negative(err->code);
    auto_json json_t *concealed = conceal_text(run->hidden, buffer_text(&lines));
    json_t *clipped = text_clip(json_string_value(concealed), (size_t)run->model->context_tokens);
    if (step_report(run, marked, "page", json_pack("{s:o}", "record", clipped), err) < 0)
        return negative(err->code);
    buffer_add_text(out, taught ? "A person showed how. What they typed was not recorded.\n"
                                : "An agent worked on it. This is its journal.\n");
    buffer_add_text(out, get_text(marked, "page"));
    return 0;
}

int skill_brief(struct run *run, struct buffer *out, struct cloche_error *err)
{
    const json_t *turn = run->work->turn;
    const char *kind = get_text(turn, "kind");
    if (get_text(turn, "skill"))
        buffer_add_format(out, "The skill's name is %s.\n", get_text(turn, "skill"));
    if (text_equal(kind, "refine")) {
        buffer_add_format(out, "Change it as follows, and keep the rest: %s\n\nIt is now:\n\n%s",
                          get_text(turn, "goal"), json_string_value(run->work->material));
        return 0;
    }
    buffer_add_format(out, "Write a skill for tasks such as this: %s\n\n", get_text(turn, "goal"));
    return add_record(run, text_equal(kind, "teach"), out, err);
}
