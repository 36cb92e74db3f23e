/* The verbs of cloche computer, and their flags. Names are kept for good once released. Each
 * operand sets the argument of its name. */
#include "cli/flags.h"

#define FLAGS(name, ...) static const struct option name[] = { __VA_ARGS__, { 0 } }

// clang-format off
FLAGS(making,
    { "name", 0, "NAME", "name", set_text_option, "A name to call it by" },
    { "no-start", 0, NULL, "start", clear_flag_option, "Only register it" },
    { "cpus", 0, "N", "cpus", set_decimal_option, "CPU time, such as 2 or 0.5 (a fair share)" },
    { "memory", 'm', "SIZE", "memory_bytes", set_mebibytes_option, "Memory (2GiB)" },
    { "pids", 0, "N", "pids", set_count_option, "Processes and threads at once (2048)" },
    { "shm", 0, "SIZE", "shm_bytes", set_mebibytes_option, "Size of /dev/shm (half the memory)" },
    { "disk", 0, "SIZE", "disk_bytes", set_mebibytes_option, "A hard limit on what it writes outside its sessions" },
    { "net", 0, "MODE", "mode", set_network_option, "none, public, non-local or all (public)" },
    { "allow", 0, "DEST", NULL, add_rule_option, "Allow only NAME, *.NAME, ADDRESS or CIDR [:PORT]" },
    { "deny", 0, "DEST", NULL, add_rule_option, "Deny it, whatever allows it" },
    { "width", 0, "N", "width", set_count_option, "Of a page, in pixels (1280)" },
    { "height", 0, "N", "height", set_count_option, "Of a page, in pixels (800)" },
    { "max-age", 0, "DURATION", "max_age_ms", set_duration_option, "Stop it this long after each start (the policy's)" });
FLAGS(settings,
    { "idle", 0, "DURATION", "idle_ms", set_duration_option, "Stop it after this long without use (the policy's)" },
    { "location", 0, "NAME", "location", set_text_option, "Browse from there; '' for none" });
FLAGS(ids, { "quiet", 'q', NULL, NULL, set_local_flag, "Ids only" });
FLAGS(unlabel, { "unlabel", 0, "KEY", "labels", drop_label, "Remove a label" });
FLAGS(version, { "if-version", 0, "N", "if_version", set_count_option, "Refuse if it has changed since" });
FLAGS(bounds,
    { "owner", 0, "OWNER", "owner", set_text_option, "Whose (everybody's)" },
    { "computers", 0, "N", "max_computers", set_count_option, "How many (100)" },
    { "sessions", 0, "N", "max_sessions", set_count_option, "Of each (16)" },
    { "min-idle", 0, "DURATION", "min_idle_ms", set_duration_option, "The shortest idle timeout (1s)" },
    { "default-idle", 0, "DURATION", "default_idle_ms", set_duration_option, "The usual one (15m)" },
    { "max-idle", 0, "DURATION", "max_idle_ms", set_duration_option, "The longest (24h)" },
    { "max-age", 0, "DURATION", "max_age_ms", set_duration_option, "The longest that it stays on (24h)" });
FLAGS(description, { "description", 0, "TEXT", "description", set_text_option, "For whoever chooses one" });
FLAGS(following,
    { "follow", 'f', NULL, NULL, set_local_flag, "Print those that come from now on" },
    { "cursor", 0, "CURSOR", "cursor", set_text_option, "Start after this one" });
FLAGS(label, { "label", 0, "TEXT", "label", set_text_option, "What to know it by" });
FLAGS(rights,
    { "blind", 0, NULL, "blind", set_flag_option, "Give it a shell and files, and no browser" },
    { "approves-passkeys", 0, NULL, "approves_passkeys", set_flag_option, "Let its token and its agent approve ceremonies" });
FLAGS(tab, { "tab", 0, "TAB", "tab", set_text_option, "An id or a label (the active one)" });
FLAGS(history, { "history", 0, "STEP", "history", set_text_option, "back, forward or reload, in place of URL" });
FLAGS(looking,
    { "output", 'o', "FILE", NULL, set_local_text, "Save the screenshot there" },
    { "screenshot", 0, "FORMAT", "screenshot", set_text_option, "png, jpeg or none (by --output's name; png with --json)" },
    { "no-tree", 0, NULL, "tree", clear_flag_option, "Leave out the accessibility tree" });
FLAGS(acting,
    { "ref", 0, "REF", "ref", set_text_option, "An element, as observe gave it, such as e12" },
    { "x", 'x', "N", "x", set_pixels_option, "Or a place, in a screenshot's pixels" },
    { "y", 'y', "N", "y", set_pixels_option, "The same, from the top" },
    { "modifier", 0, "KEY", "modifiers", add_words, "Hold Alt, Control, Meta or Shift" },
    { "to-ref", 0, "REF", "to_ref", set_text_option, "drag: where it ends" },
    { "to-x", 0, "N", "to_x", set_pixels_option, "drag: or the place" },
    { "to-y", 0, "N", "to_y", set_pixels_option, "drag: the same, from the top" },
    { "dx", 0, "N", "dx", set_pixels_option, "scroll: to the right" },
    { "dy", 0, "N", "dy", set_pixels_option, "scroll: down" },
    { "text", 0, "TEXT", "text", set_text_option, "What to type, to wait for, or to answer a prompt with" },
    { "clear", 0, NULL, "clear", set_flag_option, "type: empty the field first" },
    { "submit", 0, NULL, "submit", set_flag_option, "type: then press Enter" },
    { "origin", 0, "ORIGIN", "origin", set_text_option, "type: only into a frame of this origin, and masked" },
    { "keys", 0, "CHORDS", "keys", set_text_option, "key: such as Control+a" },
    { "value", 0, "TEXT", "value", set_text_option, "select: an option's value or text" },
    { "duration", 0, "DURATION", "duration_ms", set_duration_option, "wait: this long" },
    { "url", 0, "TEXT", "url", set_text_option, "wait: until the address has this in it" },
    { "file", 0, "PATH", "paths", add_word, "attach: a file in the session's folder" },
    { "accept", 0, NULL, "accept", set_flag_option, "dialog: accept it" },
    { "dismiss", 0, NULL, "accept", clear_flag_option, "dialog: dismiss it" });
FLAGS(variables,
    { "env", 'e', "NAME[=VALUE]", "env", add_variable, "Set a variable, or pass on your own" },
    { "env-file", 0, "FILE", NULL, add_env_file, "Read variables from a file" });
FLAGS(mode, { "mode", 'm', "MODE", "mode", set_mode_option, "In octal" });
FLAGS(output, { "output", 'o', "FILE", NULL, set_local_text, "Write it there (stdout)" });
FLAGS(awaiting,
    { "until-agent", 0, NULL, "until_agent", set_flag_option, "Wait until no person has it or is asked for" },
    { "after-version", 0, "N", "after_version", set_count_option, "Wait until its version is above this" });
FLAGS(forcing, { "force", 'f', NULL, "force", set_flag_option, "Whoever has it; this is recorded" });
FLAGS(note, { "note", 0, "TEXT", "note", set_text_option, "For the agent; it is recorded" });
FLAGS(control, { "control", 0, NULL, "control", set_flag_option, "Let it take control, and not only watch" });
FLAGS(consent, { "record", 0, NULL, "record", set_flag_option, "Consent to the recording that is asked for" });
FLAGS(attending,
    { "detach", 'd', NULL, NULL, set_local_flag, "Print the turn's id, and leave it at work" },
    { "quiet", 'q', NULL, NULL, set_local_flag, "Do not tell of each step" });
FLAGS(budgets,
    { "max-steps", 0, "N", "max_steps", set_count_option, "Replies of the model (50)" },
    { "max-tokens", 0, "N", "max_tokens", set_count_option, "Read and written, over all steps (2000000)" },
    { "max-duration", 0, "DURATION", "max_duration_ms", set_duration_option, "Not counting waits for people (30m)" });
FLAGS(secrets, { "secret", 0, "NAME@ORIGIN", "secrets", add_typed_secret, "Let it type your variable NAME there, unseen" });
FLAGS(patience, { "wait", 0, NULL, "wait", set_flag_option, "Until it has ended, or needs an answer or a person" });
FLAGS(question, { "question", 0, "ID", "question", set_text_option, "Refuse unless this one is open" });
FLAGS(journal,
    { "follow", 'f', NULL, NULL, set_local_flag, "Go on with new ones; with TURN, until it ends" },
    { "cursor", 0, "CURSOR", "cursor", set_text_option, "Start after this one" },
    { "limit", 0, "N", "limit", set_count_option, "No more than this, unless it follows" });
FLAGS(naming, { "name", 0, "SKILL", "skill", set_text_option, "What to call it (the model's choice)" });
FLAGS(basis, { "from", 0, "VERSION", "version", set_text_option, "Which to start from (the active one, or the newest)" });
FLAGS(sifting,
    { "state", 0, "STATE", "state", set_text_option, "pending, approved, declined, expired, cancelled or failed" },
    { "wait", 0, NULL, "wait", set_flag_option, "First wait until one is pending" });
FLAGS(within, { "session", 0, "SESSION", "session", set_text_option, "Only if it is that session's, as its token must say" });
FLAGS(choice, { "passkey", 0, "ID", "passkey", set_text_option, "Which to sign in with, if there are several" });
FLAGS(intent,
    { "kind", 0, "KIND", "kind", set_text_option, "Only for an enrolment, or a sign_in" },
    { "origin", 0, "ORIGIN", "origin", set_text_option, "Only for one of this origin" },
    { "ttl", 0, "DURATION", "ttl_ms", set_duration_option, "How long it holds (5m)" });

#define ROW(name, operands, least, most, summary, example, run, operation, ...) \
    { "computer " name, operands, summary, "cloche computer " name example, run, least, most, \
      false, operation, { __VA_ARGS__ } }
#define CALL(name, operands, least, most, summary, example, operation, ...) \
    ROW(name, operands, least, most, summary, example, verb_computer, operation, __VA_ARGS__)
#define CHANGE(name, summary, operation) \
    ROW(name, "COMPUTER...", 1, ANY_NUMBER, summary, " work", verb_computer_each, operation, version)
#define IN "COMPUTER SESSION"

const struct verb computer_verbs[] = {
    CALL("create", "[IMAGE]", 0, 1, "Register a computer, start it, and print its id", " --name work --idle 30m",
         "computer.create", making, settings, label_flags, realm_flags),
    CALL("ls", "", 0, 0, "List computers, newest first", " --label team=a", "computer.list", ids, selection_flags, realm_flags),
    CALL("inspect", "COMPUTER", 1, 1, "Describe a computer and its runtime", " work", "computer.get"),
    CALL("update", "COMPUTER", 1, 1, "Change its idle timeout, its location or its labels", " --idle 1h work",
         "computer.update", settings, label_flags, unlabel, version),
    CHANGE("start", "Start computers with their saved sign-ins", "computer.start"),
    CHANGE("stop", "Save their sign-ins, and release their compute", "computer.stop"),
    CHANGE("kill", "Release their compute without saving", "computer.kill"),
    CHANGE("checkpoint", "Save their sign-ins, and go on", "computer.checkpoint"),
    CHANGE("pause", "Freeze them; everything is kept", "computer.pause"),
    CHANGE("resume", "Thaw them", "computer.resume"),
    CALL("release", "COMPUTER", 1, 1, "Give up what a failed stop could not save", " --if-version 7 work",
         "computer.release", version),
    CHANGE("rm", "Delete computers, with their sign-ins and files", "computer.remove"),
    CALL("token", "COMPUTER", 1, 1, "Have a server mint a token that manages one computer", " --ttl 1h work",
         "computer.create_token", ttl_flags),
    CALL("capabilities", "", 0, 0, "Say what computers can do here", " --json", "computer.capabilities"),
    CALL("policy", "", 0, 0, "Give the bounds on an owner's computers", " --owner team-a", "policy.get", realm_flags),
    CALL("policy set", "", 0, 0, "Set those bounds; what is left out is the default", " --max-idle 2h",
         "policy.set", bounds),
    CALL("location ls", "", 0, 0, "List the places to browse from", "", "location.list"),
    CALL("location set", "NAME PROXY", 2, 2, "Give an egress proxy a name", " paris socks5://proxy.example:1080",
         "location.set", description),
    CALL("location rm", "NAME", 1, 1, "Remove a location", " paris", "location.remove"),
    CALL("diagnostics create", "COMPUTER", 1, 1, "Store a report with no secrets, and print its id", " work",
         "diagnostics.create"),
    CALL("diagnostics ls", "COMPUTER", 1, 1, "List the reports", " work", "diagnostics.list"),
    CALL("diagnostics inspect", "COMPUTER REPORT", 2, 2, "Print a report", " work \"$REPORT\"", "diagnostics.get"),
    CALL("orphan ls", "COMPUTER", 1, 1, "List the tabs and downloads that no session has", " work", "orphan.list"),
    CALL("orphan claim", IN " ORPHAN", 3, 3, "Give one to a session", " work main \"$ORPHAN\"", "orphan.claim"),
    CALL("orphan rm", "COMPUTER ORPHAN", 2, 2, "Close or delete one", " work \"$ORPHAN\"", "orphan.discard"),

    CALL("session create", "COMPUTER NAME", 2, 2, "Make a session, and print its token, this once", " work main",
         "session.create", label, rights),
    CALL("session ls", "COMPUTER", 1, 1, "List sessions", " work", "session.list"),
    CALL("session inspect", IN, 2, 2, "Describe a session", " work main", "session.get"),
    CALL("session update", IN, 2, 2, "Change its label", " --label Invoices work main", "session.update", label),
    CALL("session focus", IN, 2, 2, "Bring its window to the front", " work main", "session.focus"),
    CALL("session recreate-terminal", IN, 2, 2, "End its processes, and give it a fresh shell", " work main",
         "session.recreate_terminal"),
    CALL("session rm", IN, 2, 2, "Delete it, with its tabs, processes and folder", " work main", "session.remove"),

    CALL("tab ls", IN, 2, 2, "List a session's tabs", " work main", "tab.list"),
    CALL("tab create", IN " [URL]", 2, 3, "Open a tab, make it the active one, and print its id",
         " work main https://example.com", "tab.create", label, timeout_flags),
    CALL("tab navigate", IN " [URL]", 2, 3, "Load a page, or take a step in the history", " --history back work main",
         "tab.navigate", tab, history, timeout_flags),
    CALL("tab label", IN " TAB [LABEL]", 3, 4, "Give a tab a name, or take it away", " work main active mail", "tab.label"),
    CALL("tab activate", IN " TAB", 3, 3, "Make a tab the active one", " work main mail", "tab.activate"),
    CALL("tab close", IN " TAB", 3, 3, "Close a tab", " work main mail", "tab.close"),
    ROW("observe", IN, 2, 2, "Print a tab's accessibility tree, and save its screenshot", " -o page.png work main",
        verb_computer_observe, "session.observe", tab, looking),
    CALL("act", IN " ACTION", 3, 3,
         "click, double_click, right_click, move, drag, scroll, type, key, select, wait, attach or dialog",
         " work main type --ref e3 --text cloche --submit", "session.act", tab, acting, timeout_flags),
    CALL("downloads", IN, 2, 2, "List what its tabs have downloaded", " work main", "session.downloads"),

    { "computer exec", IN " CMD...", "Run a command in a session's folder", "cloche computer exec work main ls downloads",
      verb_computer_exec, 3, ANY_NUMBER, true, "session.exec", { variables, command_flags } },
    ROW("shell", IN " [SCRIPT]", 2, 3, "Run a script in its shell, which keeps its state, or use a shell there",
        " work main 'cd downloads && ls'", verb_computer_shell, "session.exec", variables, command_flags),
    ROW("fs read", IN " PATH", 3, 3, "Print a file of its folder", " work main downloads/report.csv",
        verb_computer_read, "session.file.read", range_flags, output),
    ROW("fs write", IN " PATH", 3, 3, "Write stdin to a file, whole or not at all", " work main cv.pdf <cv.pdf",
        verb_computer_write, "session.file.write", mode, write_flags),
    CALL("fs ls", IN " [PATH]", 2, 3, "List a folder", " work main downloads", "session.file.list", recursive_flags),
    CALL("fs stat", IN " PATH", 3, 3, "Describe a file", " work main cv.pdf", "session.file.stat", stat_flags),
    CALL("fs mkdir", IN " PATH", 3, 3, "Make a folder", " -p work main a/b", "session.file.mkdir", parents_flags),
    CALL("fs mv", IN " PATH TO", 4, 4, "Move a file or a tree", " work main cv.pdf artifacts/", "session.file.move",
         parents_flags),
    CALL("fs rm", IN " PATH", 3, 3, "Remove a file or a tree", " -r work main downloads", "session.file.remove",
         recursive_flags, missing_ok_flags),
    CALL("artifact ls", IN, 2, 2, "List its artifacts", " work main", "artifact.list"),
    CALL("artifact stat", IN " NAME", 3, 3, "Describe an artifact", " work main notes.txt", "artifact.stat"),
    ROW("artifact read", IN " NAME", 3, 3, "Print an artifact", " work main notes.txt",
        verb_computer_read, "artifact.read", range_flags, output),
    ROW("artifact write", IN " NAME", 3, 3, "Upload stdin as an artifact", " work main notes.txt <notes.txt",
        verb_computer_write, "artifact.write"),
    ROW("artifact zip", IN, 2, 2, "Write all its artifacts as a zip", " -o all.zip work main",
        verb_computer_read, "artifact.zip", output),

    CALL("control get", IN, 2, 2, "Say who controls a session, or wait for a change", " --until-agent work main",
         "control.get", awaiting, timeout_flags),
    CALL("control request", IN " REASON", 3, 3, "Ask for a person; a server prints their link", " work main 'Please sign in'",
         "control.request"),
    CALL("control take", IN, 2, 2, "Take control as a person", " --if-version 2 work main", "control.take", version, forcing,
         consent),
    CALL("control return", IN, 2, 2, "Hand it back to the agent", " --note Done work main", "control.return",
         version, forcing, note),
    CALL("link", IN, 2, 2, "Have a server mint a link to its screen, to open within two minutes", " --control work main",
         "desktop.create", control),
    CALL("handoffs", "COMPUTER [SESSION]", 1, 2, "List or follow the changes of control", " -f work", "handoff.list", following),

    ROW("turn run", IN " GOAL", 3, 3, "Give a server's agent a goal, and print its summary", " work main 'Find my last invoice'",
        verb_computer_turn, "turn.run", secrets, budgets, attending),
    CALL("turn ls", IN, 2, 2, "List a session's turns, newest first", " work main", "turn.list"),
    CALL("turn inspect", IN " TURN", 3, 3, "Describe a turn, or wait for it", " --wait work main \"$TURN\"", "turn.get",
         patience, timeout_flags),
    CALL("turn steer", IN " TURN TEXT", 4, 4, "Tell the agent something, before its next step",
         " work main \"$TURN\" 'Only this year'", "turn.steer"),
    CALL("turn answer", IN " TURN TEXT", 4, 4, "Answer its question", " work main \"$TURN\" 'The second'", "turn.answer",
         question),
    CALL("turn cancel", IN " TURN", 3, 3, "End a turn, with whatever it is running", " work main \"$TURN\"", "turn.cancel"),
    CALL("agent inspect", IN, 2, 2, "Say what a session's agent is doing", " work main", "agent.get"),
    ROW("agent events", IN " [TURN]", 2, 3, "Print or follow its journal", " -f work main", verb_computer_events,
        "agent.events", journal),
    CALL("agent skills", IN, 2, 2, "List the skills that it is offered", " work main", "agent.skills"),
    CALL("agent reset", IN, 2, 2, "Have it forget its earlier turns", " work main", "agent.reset"),

    ROW("skill author", IN " FILE", 3, 3, "Save a SKILL.md as a draft, and print its name and version",
        " work main invoices/SKILL.md", verb_computer_author, "skill.author", attending),
    ROW("skill learn", IN " TURN", 3, 3, "Draft one from a turn that has ended", " --name invoices work main \"$TURN\"",
        verb_computer_turn, "skill.learn", naming, budgets, attending),
    ROW("skill teach", IN " GOAL", 3, 3, "Draft one from what a person consents to show", " work main 'Download an invoice'",
        verb_computer_turn, "skill.teach", naming, budgets, attending),
    ROW("skill refine", IN " SKILL GOAL", 4, 4, "Draft a skill's next version", " work main invoices 'Prefer PDF'",
        verb_computer_turn, "skill.refine", basis, budgets, attending),
    CALL("skill ls", "COMPUTER", 1, 1, "List skills", " work", "skill.list"),
    CALL("skill drafts", "COMPUTER", 1, 1, "List the versions that have never been active", " work", "skill.drafts"),
    CALL("skill inspect", "COMPUTER SKILL", 2, 2, "Describe a skill", " work invoices", "skill.get"),
    CALL("skill versions", "COMPUTER SKILL", 2, 2, "List its versions", " work invoices", "skill.versions"),
    CALL("skill read", "COMPUTER SKILL VERSION", 3, 3, "Print a version's SKILL.md", " work invoices 1", "skill.version"),
    CALL("skill activate", "COMPUTER SKILL VERSION", 3, 3, "Make a version the one that is offered", " work invoices 1",
         "skill.activate"),
    CALL("skill deactivate", "COMPUTER SKILL", 2, 2, "Leave it with no active version", " work invoices", "skill.deactivate"),
    CALL("skill disable", "COMPUTER SKILL", 2, 2, "Do not offer it, whichever is active", " work invoices", "skill.disable"),
    CALL("skill enable", "COMPUTER SKILL", 2, 2, "Offer it again", " work invoices", "skill.enable"),
    CALL("skill rm", "COMPUTER SKILL VERSION", 3, 3, "Delete a version; with the last, the skill", " work invoices 1",
         "skill.remove_version"),

    CALL("passkey ls", "COMPUTER", 1, 1, "List passkeys, without their keys", " work", "passkey.list"),
    CALL("passkey rm", "COMPUTER PASSKEY", 2, 2, "Delete one for good", " work \"$PASSKEY\"", "passkey.remove"),
    CALL("ceremony ls", "COMPUTER [SESSION]", 1, 2, "List what sites have asked of its passkeys",
         " --state pending --wait --timeout 1m work", "ceremony.list", sifting, timeout_flags),
    CALL("ceremony approve", "COMPUTER CEREMONY", 2, 2, "Let a site enrol a passkey, or sign in with one",
         " work \"$CEREMONY\"", "ceremony.approve", choice, within),
    CALL("ceremony decline", "COMPUTER CEREMONY", 2, 2, "Refuse a site's request", " work \"$CEREMONY\"", "ceremony.decline",
         within),
    CALL("ceremony declare", IN " REASON", 3, 3, "Say what its next ceremony is for; it grants nothing",
         " --kind sign_in work main 'To fetch invoices'", "session.ceremony.declare", intent),
    { 0 },
};
// clang-format on
