BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('001');
CREATE TABLE calls (
	id INTEGER NOT NULL,
	job_id TEXT NOT NULL,
	repo_id BIGINT NOT NULL,
	day TEXT NOT NULL,
	subject TEXT NOT NULL,
	tokens BIGINT NOT NULL,
	dollars FLOAT NOT NULL,
	reply TEXT NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "calls" VALUES(1,'6bb2f1a0c3d4e5f607182',7,'2030-01-02','the commit 0123456789ab 0 1 the model',107,56.5,'{"completion":{"content":"the content","finish_reason":"the finish reason","refusal":"the refusal","reasoning":"the reasoning","prompt_tokens":51,"completion_tokens":52},"usage":{"prompt_tokens":53,"completion_tokens":54,"calls":55,"dollars":56.5,"estimated":true},"seconds":57.5}');
CREATE TABLE chores (
	name TEXT NOT NULL,
	began FLOAT NOT NULL,
	held_until FLOAT NOT NULL,
	position TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "chores" VALUES('the chore',3.5,4.5,'the position');
CREATE TABLE credentials (
	id INTEGER NOT NULL,
	app_id TEXT NOT NULL,
	private_key TEXT NOT NULL,
	webhook_secret TEXT NOT NULL,
	client_id TEXT NOT NULL,
	client_secret TEXT NOT NULL,
	created DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "credentials" VALUES(1,'12','the private key','the webhook secret','the client id','the client secret','2030-01-02 03:04:05.000678');
CREATE TABLE heartbeats (
	worker TEXT NOT NULL,
	host TEXT NOT NULL,
	beat FLOAT NOT NULL,
	expires FLOAT NOT NULL,
	PRIMARY KEY (worker)
);
INSERT INTO "heartbeats" VALUES('the worker','the host',1.5,2.5);
CREATE TABLE jobs (
	id TEXT NOT NULL,
	guid TEXT,
	content_key TEXT,
	repo TEXT NOT NULL,
	repo_id BIGINT NOT NULL,
	installation BIGINT NOT NULL,
	private BOOLEAN NOT NULL,
	event TEXT NOT NULL,
	payload JSON NOT NULL,
	state TEXT NOT NULL,
	outcome TEXT NOT NULL,
	summary TEXT NOT NULL,
	pull_request TEXT NOT NULL,
	stop TEXT NOT NULL,
	series TEXT NOT NULL,
	position BIGINT NOT NULL,
	"commit" TEXT NOT NULL,
	retry_of TEXT NOT NULL,
	workflow TEXT NOT NULL,
	worker TEXT NOT NULL,
	faults INTEGER NOT NULL,
	tries INTEGER NOT NULL,
	created DATETIME NOT NULL,
	started DATETIME,
	finished DATETIME,
	PRIMARY KEY (id),
	UNIQUE (guid),
	UNIQUE (content_key)
);
INSERT INTO "jobs" VALUES('6bb2f1a0c3d4e5f607182','the guid','the content key','ann/calc',7,8,1,'workflow_run','{"action": "completed"}','running','the outcome','the summary','https://github.com/ann/calc/pull/5','cancelled','the series',9,'the commit','the first job','6bb2f1a0c3d4e5f607182/0a1b2c3d','the worker',1,2,'2030-01-02 03:04:05.000678','2030-01-02 03:04:06.000678','2030-01-02 03:04:07.000678');
CREATE TABLE pulls (
	repo_id BIGINT NOT NULL,
	number INTEGER NOT NULL,
	repo TEXT NOT NULL,
	private BOOLEAN NOT NULL,
	run_id TEXT NOT NULL,
	url TEXT NOT NULL,
	fate TEXT NOT NULL,
	changed BOOLEAN NOT NULL,
	opened DATETIME NOT NULL,
	closed DATETIME,
	PRIMARY KEY (repo_id, number)
);
INSERT INTO "pulls" VALUES(7,5,'ann/calc',0,'20300102-030405-abcdef','https://github.com/ann/calc/pull/5','merged',1,'2030-01-02 03:04:05.000678','2030-01-03 03:04:05.000678');
CREATE TABLE runs (
	id TEXT NOT NULL,
	job_id TEXT NOT NULL,
	repo TEXT NOT NULL,
	repo_id BIGINT NOT NULL,
	private BOOLEAN NOT NULL,
	event TEXT NOT NULL,
	outcome TEXT NOT NULL,
	reason TEXT NOT NULL,
	remedy TEXT NOT NULL,
	title TEXT NOT NULL,
	programmer TEXT NOT NULL,
	model TEXT NOT NULL,
	rounds INTEGER NOT NULL,
	tokens BIGINT NOT NULL,
	dollars FLOAT,
	seconds FLOAT NOT NULL,
	idle BOOLEAN NOT NULL,
	pull_request TEXT NOT NULL,
	started DATETIME NOT NULL,
	updated DATETIME NOT NULL,
	record TEXT NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "runs" VALUES('20300102-030405-abcdef','6bb2f1a0c3d4e5f607182','ann/calc',7,1,'workflow_run','fixed','proven','pin','the title','model','the model',1,3,0.5,1.5,0,'https://github.com/ann/calc/pull/5','2030-01-02 03:04:05.000678','2030-01-02 03:04:05.000678','{
  "format_version": 1,
  "id": "20300102-030405-abcdef",
  "outcome": "fixed",
  "reason": "proven",
  "message": "",
  "details": "",
  "title": "the title",
  "explanation": "",
  "findings": [],
  "remedy": "pin",
  "patch": "",
  "diff": "",
  "caveats": [],
  "proof": null,
  "cause": {
    "fingerprint": "0123456789ab",
    "summary": "the summary",
    "failures": []
  },
  "remaining": [],
  "flaky": [],
  "started": "2030-01-02T03:04:05.000678Z",
  "seconds": 1.5,
  "repo": "ann/calc",
  "commit": "the commit",
  "uncommitted": false,
  "task": {
    "tests": [],
    "reported": [],
    "watched": [],
    "passed": [],
    "passed_first": 0,
    "seeds": [],
    "versions": [],
    "green": null,
    "change": null,
    "issue": null,
    "guidance": "",
    "earlier_patch": ""
  },
  "setting": null,
  "programmer": "model",
  "model": "the model",
  "usage": {
    "prompt_tokens": 3,
    "completion_tokens": 0,
    "calls": 0,
    "dollars": 0.5,
    "estimated": false
  },
  "test_rounds": [],
  "rounds": [
    {
      "number": 1,
      "verdict": "proven",
      "fresh_start": false,
      "explanation": "",
      "diff": "",
      "summary": "",
      "feedback": "",
      "others": [],
      "exchanges": [],
      "seconds": 0.0
    }
  ],
  "pull_request": "https://github.com/ann/calc/pull/5"
}');
CREATE TABLE sessions (
	id TEXT NOT NULL,
	login TEXT NOT NULL,
	data JSON NOT NULL,
	created DATETIME NOT NULL,
	expires DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "sessions" VALUES('9af7af668b441b847207ae804664412a2079cf6ffddb1aeb4995590869b9e2b1','ann','{"token": "gAAAAABrLqzp1FW5Ng0Oxrw3HXclXkAgIiLFWK9vwa58t10jMsV9x7uUJuZKy1jSpGew6qCfayLfu-ETVEvIpNjQWyb_2SV4qA==", "checked": "2030-01-02T03:04:05.000678+00:00", "grants": [[7, "ann/calc", true]]}','2030-01-02 03:04:05.000678','2030-01-02 11:04:05.000678');
CREATE INDEX ix_jobs_created ON jobs (created);
CREATE INDEX ix_jobs_listed ON jobs (repo_id, created, id, event, state, outcome);
CREATE INDEX ix_jobs_repo_state ON jobs (repo_id, state);
CREATE INDEX ix_jobs_state ON jobs (state, workflow, id);
CREATE INDEX ix_pulls_repo_url ON pulls (repo_id, url);
CREATE INDEX ix_pulls_run_id ON pulls (run_id);
CREATE INDEX ix_sessions_expires ON sessions (expires);
CREATE INDEX ix_calls_day ON calls (day, repo_id, tokens);
CREATE INDEX ix_calls_job_id ON calls (job_id);
CREATE INDEX ix_runs_job_id ON runs (job_id);
CREATE INDEX ix_runs_job_outcome ON runs (job_id, outcome);
CREATE INDEX ix_runs_plotted ON runs (repo_id, started, event, outcome, reason, remedy, programmer, idle, rounds, tokens, dollars);
CREATE INDEX ix_runs_started ON runs (started);
COMMIT;
