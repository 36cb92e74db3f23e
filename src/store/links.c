/* Connections to PostgreSQL. Trusts the database. */
#include "store/links.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

/* The last is only for what is urgent. */
enum { MAX_LINKS = 5, MAX_PREPARED = 48, RETRY_MS = 100, MAX_DEADLOCKS = 3 };
enum { DEFAULT_TIMEOUT_MS = 10000, SCRIPT_TIMEOUT_MS = 600000 };

/* The database gives up on a client that is cut off, and so lets go of what that has locked. */
#define SESSION                                                                         \
    "SET search_path = cloche; SET jit = off; SET tcp_keepalives_idle = 30;"            \
    "SET tcp_keepalives_interval = 5; SET idle_in_transaction_session_timeout = '30s';" \
    "SET default_transaction_isolation = 'read committed'"

struct link {
    struct links *links;
    PGconn *connection; /* or NULL */
    const char *prepared[MAX_PREPARED];
    int prepared_count;
    bool taken;
};

struct links {
    struct libpq pq;
    char *url;
    _Atomic int64_t timeout_ms;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct link all[MAX_LINKS];
    /* While the database is away one caller at a time tries it, and the rest fail at once. */
    struct cloche_error absence; /* its code is 0 if it is not */
    int64_t retry_ms;
};

void rows_clear(struct rows *rows)
{
    if (rows->result)
        rows->pq->PQclear(take_ptr(&rows->result));
}

const char *rows_text(const struct rows *rows, int row, int column)
{
    return rows->pq->PQgetisnull(rows->result, row, column)
               ? NULL
               : rows->pq->PQgetvalue(rows->result, row, column);
}

int64_t rows_integer(const struct rows *rows, int row, int column)
{
    const char *text = rows_text(rows, row, column);
    return text ? strtoll(text, NULL, 10) : 0;
}

static void disconnect(struct link *link)
{
    if (link->connection)
        link->links->pq.PQfinish(take_ptr(&link->connection));
    link->prepared_count = 0;
}

/* why is NULL for what libpq says. */
static int lose(struct link *link, const char *why, struct cloche_error *err)
{
    struct links *self = link->links;
    char line[400];
    why = why ? why : self->pq.PQerrorMessage(link->connection);
    text_one_line(line, sizeof(line), why, strlen(why));
    disconnect(link);
    error_typed(err, -ENOTCONN, "unavailable", "PostgreSQL cannot be reached: %s", line);
    pthread_mutex_lock(&self->mutex);
    self->absence = *err;
    self->retry_ms = deadline_after(RETRY_MS);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
    return -ENOTCONN;
}

static int explain(struct link *link, const PGresult *result, struct cloche_error *err)
{
    const struct libpq *pq = &link->links->pq;
    const char *state = pq->PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = pq->PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    /* A broken connection, an operator's doing, too little of something, or a standby. */
    if (!state || text_after(state, "08") || text_after(state, "57") || text_after(state, "53") ||
        text_equal(state, "25006"))
        return lose(link, message, err);
    bool name = text_equal(pq->PQresultErrorField(result, PG_DIAG_CONSTRAINT_NAME), "by_name");
    return error_say(err,
                     name                         ? -EEXIST
                     : text_equal(state, "40P01") ? -EDEADLK
                                                  : -EIO,
                     "the store: %s", message ? message : state);
}

static int await_result(struct link *link, int64_t deadline, struct cloche_error *err)
{
    const struct libpq *pq = &link->links->pq;
    for (;;) {
        int unsent = pq->PQflush(link->connection);
        if (unsent == 0 && !pq->PQisBusy(link->connection))
            return 0;
        if (unsent >= 0 && fd_wait(pq->PQsocket(link->connection),
                                   unsent ? POLLIN | POLLOUT : POLLIN, -1, deadline) < 0)
            return lose(link, "it did not answer in time", err);
        if (unsent < 0 || !pq->PQconsumeInput(link->connection))
            return lose(link, NULL, err);
    }
}

/* sent is what libpq said to sending it. Gives the last result. */
static int finish(struct link *link, int sent, int64_t timeout_ms, struct rows *out,
                  struct cloche_error *err)
{
    const struct libpq *pq = &link->links->pq;
    int64_t deadline = deadline_after(timeout_ms);
    auto_rows struct rows last = { pq };
    int r = sent ? 0 : lose(link, NULL, err);
    for (PGresult *next = NULL; r == 0 && (r = await_result(link, deadline, err)) == 0 &&
                                (next = pq->PQgetResult(link->connection));) {
        rows_clear(&last);
        last.result = next;
    }
    if (r < 0)
        return r;
    ExecStatusType status = pq->PQresultStatus(last.result);
    if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK)
        return explain(link, last.result, err);
    int count = (int)LESSER(strtol(pq->PQcmdTuples(last.result), NULL, 10), INT32_MAX);
    if (out)
        *out = (struct rows){ pq, take_ptr(&last.result) };
    return count;
}

int link_run(struct link *link, struct statement statement, struct rows *out,
             struct cloche_error *err)
{
    const struct libpq *pq = &link->links->pq;
    PGconn *connection = link->connection;
    int64_t timeout_ms = link->links->timeout_ms;
    if (statement.script)
        return finish(link, pq->PQsendQuery(connection, statement.sql), SCRIPT_TIMEOUT_MS, out,
                      err);
    int place = 0;
    while (place < link->prepared_count && link->prepared[place] != statement.sql)
        place++;
    if (statement.once || place == MAX_PREPARED)
        return finish(link,
                      pq->PQsendQueryParams(connection, statement.sql, statement.count, NULL,
                                            statement.values, NULL, NULL, 0),
                      timeout_ms, out, err);
    char name[16];
    snprintf(name, sizeof(name), "s%d", place);
    if (place == link->prepared_count) {
        int r = finish(link, pq->PQsendPrepare(connection, name, statement.sql, 0, NULL),
                       timeout_ms, NULL, err);
        if (r < 0)
            return r;
        link->prepared[link->prepared_count++] = statement.sql;
    }
    return finish(
        link,
        pq->PQsendQueryPrepared(connection, name, statement.count, statement.values, NULL, NULL, 0),
        timeout_ms, out, err);
}

static void ignore_notice(void *context, const char *message)
{
    (void)context, (void)message;
}

/* The URL may override what comes before it. */
static int connect_link(struct link *link, struct cloche_error *err)
{
    struct links *self = link->links;
    char seconds[24];
    snprintf(seconds, sizeof(seconds), "%lld", (long long)GREATER(self->timeout_ms / 2000, 2));
    const char *const names[] = { "connect_timeout", "fallback_application_name", "dbname",
                                  "client_encoding", NULL };
    const char *const values[] = { seconds, "cloche", self->url, "UTF8", NULL };
    link->connection = self->pq.PQconnectdbParams(names, values, true);
    if (self->pq.PQstatus(link->connection) != CONNECTION_OK ||
        self->pq.PQsetnonblocking(link->connection, true) < 0)
        return lose(link, NULL, err);
    self->pq.PQsetNoticeProcessor(link->connection, ignore_notice, NULL);
    int r =
        finish(link, self->pq.PQsendQuery(link->connection, SESSION), self->timeout_ms, NULL, err);
    if (r < 0) {
        disconnect(link);
        return r;
    }
    pthread_mutex_lock(&self->mutex);
    self->absence.code = 0;
    pthread_mutex_unlock(&self->mutex);
    return 0;
}

static struct link *find_free(struct links *self, bool urgent)
{
    for (int i = 0; i < MAX_LINKS - !urgent; i++)
        if (!self->all[i].taken)
            return &self->all[i];
    return NULL;
}

static int take(struct links *self, bool urgent, struct link **out, struct cloche_error *err)
{
    struct link *link = NULL;
    pthread_mutex_lock(&self->mutex);
    while (!(link = find_free(self, urgent)) && !self->absence.code)
        pthread_cond_wait(&self->changed, &self->mutex);
    bool away = self->absence.code;
    if (!link || (away && clock_now_ms() < self->retry_ms)) {
        *err = self->absence;
        pthread_mutex_unlock(&self->mutex);
        return -ENOTCONN;
    }
    link->taken = true;
    self->retry_ms = NO_DEADLINE;
    pthread_mutex_unlock(&self->mutex);
    /* An idle connection has something to read only if the database has ended it. */
    if (link->connection &&
        (away || poll(&(struct pollfd){ self->pq.PQsocket(link->connection), POLLIN }, 1, 0) != 0))
        disconnect(link);
    int r = link->connection ? 0 : connect_link(link, err);
    if (r < 0)
        link_return(link);
    else
        *out = link;
    return r;
}

int link_take(struct links *self, struct link **out, struct cloche_error *err)
{
    return take(self, false, out, err);
}

void link_return(struct link *link)
{
    if (!link)
        return;
    struct links *self = link->links;
    if (link->connection && self->pq.PQtransactionStatus(link->connection) != PQTRANS_IDLE)
        disconnect(link);
    pthread_mutex_lock(&self->mutex);
    link->taken = false;
    if (self->absence.code && !link->connection)
        self->retry_ms = deadline_after(RETRY_MS);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

int links_run(struct links *self, struct statement statement, struct rows *out,
              struct cloche_error *err)
{
    AUTO(link_return_at) struct link *link = NULL;
    int r = take(self, statement.urgent, &link, err);
    if (r < 0)
        return r;
    for (int tries = 1;
         (r = link_run(link, statement, out, err)) == -EDEADLK && tries < MAX_DEADLOCKS; tries++)
        continue;
    return r;
}

void links_set_timeout(struct links *self, int64_t timeout_ms)
{
    self->timeout_ms = timeout_ms;
}

static int run_script(struct link *link, const char *sql, struct cloche_error *err)
{
    int r = link_run(link, (struct statement){ sql, .script = true }, NULL, err);
    return LESSER(r, 0);
}

static int read_version(struct link *link, struct cloche_error *err)
{
    auto_rows struct rows rows = { &link->links->pq };
    int r =
        link_run(link,
                 (struct statement){
                     "SELECT FROM pg_tables WHERE schemaname = 'cloche' AND tablename = 'format'",
                     .once = true },
                 NULL, err);
    if (r > 0)
        r = link_run(link, (struct statement){ "SELECT version FROM format", .once = true }, &rows,
                     err);
    return r > 0 ? (int)rows_integer(&rows, 0, 0) : r;
}

/* Returns the version that it leaves. */
static int migrate(struct link *link, struct migrations migrations, struct cloche_error *err)
{
    int r =
        run_script(link, "BEGIN; SELECT pg_advisory_xact_lock(hashtext('cloche format'), 0)", err);
    int version = r < 0 ? r : read_version(link, err);
    if (version == 0)
        version = run_script(link,
                             "CREATE SCHEMA IF NOT EXISTS cloche;"
                             "CREATE TABLE format AS SELECT 0 AS version",
                             err);
    for (; version >= 0 && version < migrations.count; version++)
        if (run_script(link, migrations.steps[version], err) < 0 ||
            run_script(link, "UPDATE format SET version = version + 1", err) < 0)
            return negative(err->code);
    return version < 0 || run_script(link, "COMMIT", err) < 0 ? negative(err->code) : version;
}

/* What libpq says of a bad one would quote its password. */
static int check_url(const struct links *self, struct cloche_error *err)
{
    bool is_url = text_after(self->url, "postgres://") || text_after(self->url, "postgresql://");
    /* With a bare @ or / in it, part of the password would be taken for a host or a port. */
    const char *rest = is_url ? strstr(self->url, "//") + 2 : "";
    rest += strcspn(rest, "@/");
    rest += *rest == '@';
    is_url &= rest[strcspn(rest, "@?")] != '@';
    PQconninfoOption *options = is_url ? self->pq.PQconninfoParse(self->url, NULL) : NULL;
    if (!options)
        return error_say(err, -EINVAL,
                         "CLOCHE_STORE is not understood; give a URL such as "
                         "postgresql://USER:PASSWORD@HOST/DATABASE, with %%XX for special letters");
    self->pq.PQconninfoFree(options);
    return 0;
}

static int prepare(struct links *self, struct migrations migrations, struct cloche_error *err)
{
    AUTO(link_return_at) struct link *link = NULL;
    int r = link_take(self, &link, err);
    int version = r < 0 ? r : read_version(link, err);
    if (version >= 0 && version < migrations.count)
        version = migrate(link, migrations, err);
    if (version > migrations.count)
        return error_say(err, -EOPNOTSUPP,
                         "the store in PostgreSQL has format %d, and this Cloche knows only up to "
                         "%d; upgrade Cloche",
                         version, migrations.count);
    return LESSER(version, 0);
}

int links_open(const char *url, struct migrations migrations, struct links **out,
               struct cloche_error *err)
{
    AUTO(links_close_at) struct links *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct links){ .url = strdup(url),
                            .timeout_ms = DEFAULT_TIMEOUT_MS,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER };
    for (size_t i = 0; i < MAX_LINKS; i++)
        self->all[i].links = self;
    if (!self->url)
        return error_oom(err);
    if (libpq_load(&self->pq, err) < 0 || check_url(self, err) < 0 ||
        prepare(self, migrations, err) < 0)
        return negative(err->code);
    *out = take_ptr(&self);
    return 0;
}

void links_close(struct links *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < MAX_LINKS; i++)
        disconnect(&self->all[i]);
    free(self->url);
    free(self);
}
