/* The verbs that start a turn and stand by it, and those that read its journal. What a model says
 * is hostile to a terminal. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/cli.h"
#include "model/encoding.h"
#include "model/result.h"
#include "model/skill.h"

enum { MAX_GIST_BYTES = 200, MAX_LINE_BYTES = 2000, MAX_ANSWER_BYTES = 4096 };

OPTION_SETTER(add_typed_secret)
{
    const char *origin = strchr(value, '@');
    if (!origin || origin == value)
        return error_say(err, -EINVAL,
                         "give NAME@ORIGIN, such as PASSWORD@https://example.com; the value comes "
                         "from your variable NAME");
    auto_free char *name = strndup(value, (size_t)(origin - value));
    const char *secret = name ? getenv(name) : NULL;
    if (name && (!secret || !*secret))
        return error_say(err, -EINVAL, "your variable %s is %s; export it first", name,
                         secret ? "empty" : "not set");
    return add_item(member_or_new(cli->args, option->key, json_array),
                    json_pack("{s:o,s:o,s:o}", "name", name ? text_to_json(name) : NULL, "value",
                              secret ? text_to_json(secret) : NULL, "origin",
                              text_to_json(origin + 1))) < 0
               ? error_oom(err)
               : 0;
}

struct gist {
    char text[MAX_GIST_BYTES];
};

/* One short line of an event. */
static struct gist gist_of(const json_t *event)
{
    static const char *const parts[] = { "tool",  "arguments", "goal",    "reason",
                                         "skill", "version",   "message", "text" };
    auto_buffer struct buffer text = { 0 };
    struct gist gist;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        const json_t *part = get_member(event, parts[i]);
        const char *words = json_string_value(part);
        /* The marks around a result are for the model. */
        const char *inside = words && text_after(words, "<untrusted-") ? strchr(words, '\n') : NULL;
        if (inside)
            buffer_add(&text, inside + 1, (size_t)(strrchr(inside, '\n') - inside));
        else if (words)
            buffer_add_text(&text, words);
        else if (part)
            json_write(part, &text);
        buffer_add_text(&text, part ? " " : "");
    }
    text_one_line(gist.text, sizeof(gist.text), text.data, text.size);
    return gist;
}

static void print_event(const struct cli *cli, const json_t *event)
{
    (void)cli;
    printf("%-6s %-16s  %-18s %s\n", get_text(event, "cursor"), get_text(event, "turn") ?: "-",
           get_text(event, "type"), gist_of(event).text);
}

VERB(verb_computer_events)
{
    auto_json json_t *page = NULL;
    if (cli_take_operands(cli, cli->operand_count, err) < 0)
        return negative(err->code);
    if (get_flag(cli->local, "follow"))
        return cli_print_stream(cli, cli->verb->operation, true, print_event, err);
    auto_json json_t *all = json_array();
    do {
        json_decref(take_ptr(&page));
        if (cli_call(cli, cli->verb->operation, &page, err) < 0)
            return negative(err->code);
        if (json_array_extend(all, get_member(page, "items")) < 0 ||
            set_text(cli->args, "cursor", get_text(page, "next_cursor")) < 0)
            return error_oom(err);
    } while (json_array_size(get_member(page, "items")) && !get_member(cli->args, "limit"));
    if (cli->json)
        cli_print_json(all);
    for (size_t i = 0; !cli->json && i < json_array_size(all); i++)
        print_event(cli, json_array_get(all, i));
    return 0;
}

struct vigil {
    struct cli *cli;
    json_t *place;    /* {computer, session, turn} */
    json_t *question; /* the id of the one that the terminal is being asked, or NULL */
    int signal_fd;
    int wake_fd; /* readable at a signal, or at an answer */
};

static void vigil_clear(struct vigil *self)
{
    json_decref(self->place);
    json_decref(self->question);
    close_fd(&self->signal_fd);
    close_fd(&self->wake_fd);
}

/* Takes over more. */
static int call_on_turn(const struct vigil *self, const char *operation, json_t *more, json_t **out,
                        struct cloche_error *err)
{
    auto_json json_t *args = more;
    return json_object_update(args, self->place) < 0
               ? error_oom(err)
               : ops_call(&self->cli->call, operation, args, out, err);
}

static int wake_at(const struct vigil *self, int fd)
{
    return epoll_ctl(self->wake_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN });
}

static void stop_asking(struct vigil *self)
{
    json_decref(take_ptr(&self->question));
    epoll_ctl(self->wake_fd, EPOLL_CTL_DEL, STDIN_FILENO, NULL);
}

static void tell(struct vigil *self, const json_t *event)
{
    const char *type = get_text(event, "type"), *text = get_text(event, "text") ?: "";
    const char *computer = self->cli->operands[0], *session = self->cli->operands[1];
    char whole[MAX_LINE_BYTES];
    text_one_line(whole, sizeof(whole), text, strlen(text));
    stop_asking(self);
    if (text_equal(type, "question")) {
        cli_say("the agent asks: %s", whole);
        if (tcgetpgrp(STDIN_FILENO) == getpgrp() && wake_at(self, STDIN_FILENO) == 0)
            self->question = json_incref(get_member(event, "id"));
        if (self->question)
            fputs("> ", stderr);
        else
            cli_say("answer with: cloche computer turn answer %s %s %s TEXT", computer, session,
                    get_text(self->place, "turn"));
    } else if (text_equal(type, "waiting_for_person")) {
        cli_say("the agent waits for a person%s%s", *whole ? ": " : "", whole);
        cli_say("get them a link with: cloche computer link --control %s %s", computer, session);
    } else if (!get_flag(self->cli->local, "quiet") && !self->cli->json &&
               (get_flag(event, "error") || text_has_word("tool_call retry steered", " ", type))) {
        cli_say("%s%s",
                text_equal(type, "tool_call") ? ""
                : get_flag(event, "error")    ? "failed: "
                : text_equal(type, "retry")   ? "trying again: "
                                              : "told: ",
                gist_of(event).text);
    }
}

/* Somebody else may have been quicker, which is no failure. */
static int pass_on_answer(struct vigil *self, struct cloche_error *err)
{
    char line[MAX_ANSWER_BYTES];
    auto_json json_t *turn = NULL;
    ssize_t got = read_some(STDIN_FILENO, line, sizeof(line));
    size_t length = got > 0 ? (size_t)got - (line[got - 1] == '\n') : 0;
    if (got > 0 && (length == 0 || !utf8_is_valid(line, length))) {
        fputs("> ", stderr);
        return 0;
    }
    int r = got <= 0 ? 0
                     : call_on_turn(self, "turn.answer",
                                    json_pack("{s:s%,s:O}", "text", line, length, "question",
                                              self->question),
                                    &turn, err);
    stop_asking(self);
    return r < 0 && (error_is(err, "no_question") || error_is(err, "turn_ended")) ? 0 : r;
}

/* Gives the Turn as it has ended. Returns 0, or the signal at which it was cancelled. */
static int stand_by(struct vigil *self, json_t **out, struct cloche_error *err)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    auto_stream struct stream *stream = NULL;
    if ((self->signal_fd = signalfd(-1, &endings, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
        (self->wake_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 || wake_at(self, self->signal_fd) < 0)
        return error_errno(err, "watch for signals");
    sigprocmask(SIG_BLOCK, &endings, NULL);
    int r = ops_open(&self->cli->call, "agent.events", self->place, false, &stream, err);
    while (r == 0) {
        struct event event;
        struct signalfd_siginfo signal;
        r = stream_next(stream, &event, self->wake_fd, NO_DEADLINE, err);
        if (r == 0 && event.kind == EVENT_END) {
            *out = json_incref(event.json);
            return 0;
        }
        if (r == 0) {
            tell(self, event.json);
        } else if (read(self->signal_fd, &signal, sizeof(signal)) > 0) {
            /* They stay blocked, since timeout(1) sends its signal twice. */
            r = call_on_turn(self, "turn.cancel", json_object(), out, err);
            return r < 0 ? r : (int)signal.ssi_signo;
        } else if (r == -ECANCELED && self->question) {
            r = pass_on_answer(self, err);
        }
    }
    return r;
}

/* Returns the exit status. */
static int report(const struct cli *cli, const json_t *turn)
{
    const json_t *draft = get_member(turn, "draft"), *artifacts = get_member(turn, "artifacts");
    const char *reason = get_text(turn, "reason");
    if (cli->json)
        cli_print_json(turn);
    else if (draft)
        printf("%s %s\n", get_text(draft, "skill"), get_text(draft, "version"));
    else if (get_text(turn, "summary"))
        cli_print_text(get_text(turn, "summary"), true);
    fflush(stdout);
    for (size_t i = 0; !cli->json && i < json_array_size(artifacts); i++) {
        const char *name = get_text(json_array_get(artifacts, i), "name") ?: "";
        char shown[MAX_LINE_BYTES];
        text_printable(shown, sizeof(shown), name, strlen(name));
        cli_say("artifact: %s", shown);
    }
    if (text_equal(reason, "completed"))
        return 0;
    const char *message = get_text(turn, "message") ?: "";
    char shown[MAX_LINE_BYTES];
    text_one_line(shown, sizeof(shown), message, strlen(message));
    if (!cli->json)
        cli_say("%s: %s", reason, shown);
    return text_equal(reason, "max_duration") ? EXIT_TIMEOUT : 1;
}

static int start(struct cli *cli, struct cloche_error *err)
{
    auto_json json_t *started = NULL;
    auto_json json_t *ended = NULL;
    if (cli_call(cli, cli->verb->operation, &started, err) < 0)
        return negative(err->code);
    const char *id = get_text(started, "id") ?: "";
    if (get_flag(cli->local, "detach")) {
        if (cli->json)
            cli_print_json(started);
        else
            puts(id);
        return 0;
    }
    AUTO(vigil_clear)
    struct vigil vigil = { cli, json_pack("{s:s}", "turn", id), .signal_fd = -1, .wake_fd = -1 };
    if (copy_members(vigil.place, started, (const char *const[]){ "computer", "session", NULL }) <
        0)
        return error_oom(err);
    if (!get_flag(cli->local, "quiet") && !cli->json)
        cli_say("turn %s", id);
    int signal = stand_by(&vigil, &ended, err);
    if (signal < 0)
        return error_advise(err, "turn %s may still be at work", id);
    int status = report(cli, ended);
    return signal ? 128 + signal : status;
}

VERB(verb_computer_turn)
{
    int r = cli_take_operands(cli, cli->operand_count, err);
    return r < 0 ? r : start(cli, err);
}

/* A skill is commonly a folder with that file in it. */
static int read_skill(const char *path, struct buffer *text, struct cloche_error *err)
{
    enum { MAX_FILE_BYTES = 2 * MAX_SKILL_BYTES + 2 }; /* as UTF-16 */
    auto_close int folder_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = text_equal(path, "-") ? read_all(STDIN_FILENO, MAX_FILE_BYTES, text)
            : folder_fd >= 0      ? file_read(folder_fd, "SKILL.md", MAX_FILE_BYTES, text)
                                  : file_read(AT_FDCWD, path, MAX_FILE_BYTES, text);
    if (r < 0) {
        error_set(err, r, "cannot read '%s%s'", path, folder_fd >= 0 ? "/SKILL.md" : "");
        return error_advise(err, "give a SKILL.md of at most 64 KiB, or its folder");
    }
    r = encoding_normalize(text, err);
    if (r == 0 && !utf8_is_valid(text->data, text->size))
        r = error_say(err, -EINVAL, "it is not UTF-8; save it as that");
    return r < 0 ? error_wrap(err, r, "%s", path) : 0;
}

VERB(verb_computer_author)
{
    auto_buffer struct buffer text = { 0 };
    if (cli_take_operands(cli, 2, err) < 0 || cli_connect(cli, err) < 0 ||
        read_skill(cli->operands[2], &text, err) < 0 ||
        option_store(cli->args, "content", json_string(buffer_text(&text)), err) < 0)
        return negative(err->code);
    return start(cli, err);
}
