/* What the host says to cloche-pilot, the program in a computer that owns the X server and
 * Chromium. It is inside the sandbox, so the host treats every answer as hostile.
 *
 * "PILOT_PROGRAM prepare" runs as root. It writes Chromium's policies, or exits 1 with one line
 * that names what is missing. "PILOT_PROGRAM serve WIDTH HEIGHT" runs as PILOT_USER, before any
 * session's shell, and listens on PILOT_SOCKET.
 *
 * A connection carries one line of JSON, {"op": ...}, and gets one back: {"result": {...}} or
 * {"error": {"type", "message"}}, with "epoch", which counts the browser's starts. Closing it
 * cancels the request; closing only its writing half does not.
 *
 *   bind, save, status                                 the runtime; bind comes first, and once
 *   session.open, .close, .focus; control; lesson      each with session
 *   tab.list, .create, .navigate, .label, .activate, .close; observe; act
 *   download.list, .delivered; orphan.list, .claim, .discard
 *   ceremony.list, .get, .decline, .declare            with a session, only its own
 *   ceremony.perform                                   is lent the key, or gives the new one
 *   ceremony.approve                                   hands the page what was performed
 *   screen                                             after the answer, the pilot speaks RFB 3.8
 *
 * The types of error are invalid_argument, tab_not_found, reference_not_found, orphan_not_found,
 * download_not_found, navigation_failed, navigation_blocked, dialog_open, tab_crashed,
 * browser_crashed, person_in_control, ceremony_not_found, ceremony_ended, ceremony_failed,
 * timeout, conflict and internal. A crash is told to the
 * requests that are waiting, or else to the next one on that tab or session. The one after that
 * finds it mended.
 *
 * A click on a ref that another element covers is invalid_argument, with the coordinates. While a
 * dialog is open, observe gives null for the screenshot and the tree. A request with a viewer is a
 * conflict while the agent has control, except tab.list and screen.
 *
 * A dialog is not in the screen's picture. A person answers it with Enter or Escape, or by act.
 *
 * Sign-ins are a stored format:
 *   {"format": 1,
 *    "cookies": [{name, value, domain, path, secure, http_only, expires_s?, same_site?, priority?,
 *                 source_scheme?, source_port?, partition?: {site, cross_site}}],
 *    "origins": [{origin, local_storage: {KEY: VALUE}, escaped_storage?}]}
 * escaped_storage is the JSON text of the [key, value] pairs that hold NUL or half a surrogate. */
#pragma once

#define PILOT_PROGRAM "/.cloche/pilot"
#define PILOT_HOME "/computer/browser"
#define PILOT_SOCKET PILOT_HOME "/pilot.sock"
#define PILOT_USER "900:900"
/* The host makes it, and what it holds, as PILOT_USER. */
#define PILOT_ATTACH PILOT_HOME "/attach"
#define PILOT_DOWNLOADS PILOT_HOME "/downloads"

enum {
    PILOT_FIRST_SESSION_ID = 2000,
    PILOT_SIGN_INS_FORMAT = 1,

    PILOT_MIN_SIDE = 200, /* of the viewport */
    PILOT_MAX_SIDE = 4096,
    PILOT_DEFAULT_TIMEOUT_MS = 30000,
    PILOT_MAX_TIMEOUT_MS = 300000,
    PILOT_SAVE_TIMEOUT_MS = 120000, /* also for bind */

    PILOT_MAX_LINE_BYTES = 40 << 20, /* either way */
    PILOT_MAX_SIGN_INS_BYTES = 32 << 20,
    PILOT_MAX_STORAGE_BYTES = 16 << 20, /* of those; the rest holds all the cookies there can be */
    PILOT_MAX_ORIGINS = 1024,
    PILOT_MAX_CONNECTIONS = 256,
    PILOT_MAX_SESSIONS = 64,
    PILOT_MAX_TABS = 128,
    PILOT_MAX_SESSION_TABS = 32,
    PILOT_MAX_DOWNLOADS = 256, /* for each session; the oldest that has no file is forgotten */
    PILOT_MAX_DOWNLOAD_MIB = 4096,
    PILOT_MAX_ATTACHMENTS = 64,
    PILOT_MAX_NAME_BYTES = 256, /* of a session, a label, a person or a credential */
    PILOT_MAX_URL_BYTES = 8192, /* a longer one is cut in results */
    PILOT_MAX_TEXT_BYTES = 64 << 10,
    PILOT_MAX_TREE_BYTES = 64 << 10,
};

/* Where this system has what the pilot starts, or NULL. */
const char *chromium_program(void);
const char *display_program(void);
