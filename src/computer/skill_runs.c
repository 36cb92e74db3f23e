/* The four ways to a draft of a skill. Each is a turn of its own kind, and so has a turn's events,
 * budgets and cancel. */
#include "computer/thread.h"

MANAGER_TASK(task_skill_author)
{
    THREAD(self);
    auto_json json_t *skill = NULL;
    const char *content = get_text(args, "content");
    if (thread_enter(&self, call, args, err) < 0 ||
        call->principal->service->resident->read_skill(content, &skill, err) < 0)
        return negative(err->code);
    json_t *name = get_member(skill, "name");
    auto_json json_t *goal = json_sprintf("Save the skill %s.", json_string_value(name));
    return turn_start(
        &self, call, args,
        &(struct turn_order){ "author", json_string_value(goal), json_string_value(name), content },
        out, err);
}

MANAGER_TASK(task_skill_learn)
{
    THREAD(self);
    auto_json json_t *turn = NULL;
    if (thread_enter(&self, call, args, err) < 0 ||
        turn_find(&self, get_text(args, "turn"), &turn, err) < 0)
        return negative(err->code);
    if (!text_equal(get_text(turn, "kind"), "goal"))
        return error_invalid(err, "turn", "turn: it made a skill, and met no goal to learn from");
    if (turn_is_live(turn))
        return error_typed(err, -EBUSY, "busy", "the turn has not ended yet");
    return turn_start(&self, call, args,
                      &(struct turn_order){ "learn", get_text(turn, "goal"),
                                            get_text(args, "skill"), get_text(turn, "id") },
                      out, err);
}

MANAGER_TASK(task_skill_teach)
{
    THREAD(self);
    if (thread_enter(&self, call, args, err) < 0)
        return negative(err->code);
    if (get_flag(self.session.note, "blind"))
        return error_typed(err, -EBUSY, "session_blind",
                           "a blind session has no browser to teach in");
    if (control_holder(&self.session) && !turn_is_live(latest_turn(&self)))
        return error_typed(err, -EBUSY, "person_in_control",
                           "a person has control, and has not been asked; wait for them");
    return turn_start(
        &self, call, args,
        &(struct turn_order){ "teach", get_text(args, "goal"), get_text(args, "skill"), "" }, out,
        err);
}

MANAGER_TASK(task_skill_refine)
{
    THREAD(self);
    auto_json json_t *version = NULL;
    const char *name = get_text(args, "skill");
    if (thread_enter(&self, call, args, err) < 0 ||
        skill_read(&self.session.computer, name, get_text(args, "version"), &version, err) < 0)
        return negative(err->code);
    return turn_start(&self, call, args,
                      &(struct turn_order){ "refine", get_text(args, "goal"), name,
                                            get_text(version, "content") },
                      out, err);
}
