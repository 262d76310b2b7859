PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE spaces (
            key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, description TEXT NOT NULL,
            created REAL NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
            memories INTEGER NOT NULL DEFAULT 0, length INTEGER NOT NULL DEFAULT 0,
            last_number INTEGER NOT NULL DEFAULT 0);
INSERT INTO spaces VALUES(1,'default','',1798188971.2714157104,0,1,69,1);
CREATE TABLE memories (
            place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, type TEXT NOT NULL,
            tags TEXT NOT NULL, importance REAL NOT NULL, created REAL NOT NULL,
            author TEXT NOT NULL, payer TEXT NOT NULL, text TEXT NOT NULL, terms TEXT NOT NULL);
INSERT INTO memories VALUES(68719476737,'a110f8a90b1ce4748cdd7b98','fact','["release"]',0.5,1798188971.2594351768,'e929708a070b573220adbd4dfbca4a9b','e929708a070b573220adbd4dfbca4a9b','Releases need a signed tag',' releas  relea*  need  need*  sign  sign*  tag  tag*  releas  relea* ');
PRAGMA writable_schema=ON;
INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','postings','postings',0,'CREATE VIRTUAL TABLE postings USING fts5(
            words, content='''', columnsize=0, detail=none, tokenize="ascii tokenchars ''*''")');
CREATE TABLE IF NOT EXISTS 'postings_data'(id INTEGER PRIMARY KEY, block BLOB);
INSERT INTO postings_data VALUES(1,X'010a');
INSERT INTO postings_data VALUES(10,X'000000000101010001010101');
INSERT INTO postings_data VALUES(137438953473,X'0000007f113031673732363536633635363137333635828080808001020574666163748280808080010205776e65656482808080800107012a828080808001030672656c65612a82808080800108017382808080800103047369676e82808080800107012a828080808001030374616782808080800106012a82808080800104180d0d090e090c090b');
CREATE TABLE IF NOT EXISTS 'postings_idx'(segid, term, pgno, PRIMARY KEY(segid, term)) WITHOUT ROWID;
INSERT INTO postings_idx VALUES(1,X'',2);
CREATE TABLE IF NOT EXISTS 'postings_config'(k PRIMARY KEY, v) WITHOUT ROWID;
INSERT INTO postings_config VALUES('version',4);
INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','vocabulary','vocabulary',0,'CREATE VIRTUAL TABLE vocabulary USING fts5vocab(postings, row)');
CREATE TABLE vectors (
            place INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE, embedder TEXT NOT NULL,
            vector BLOB NOT NULL, PRIMARY KEY (place, embedder));
CREATE TABLE personas (
            owner TEXT, name TEXT, prompt TEXT NOT NULL, role TEXT NOT NULL,
            description TEXT NOT NULL, payer TEXT NOT NULL, PRIMARY KEY (owner, name));
INSERT INTO personas VALUES('e929708a070b573220adbd4dfbca4a9b','critic','Look for edge cases.','','','e929708a070b573220adbd4dfbca4a9b');
CREATE TABLE active_personas (
            link TEXT PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,
            FOREIGN KEY (owner, name) REFERENCES personas ON DELETE CASCADE) WITHOUT ROWID;
CREATE TABLE stored (
            payer TEXT, kind TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (payer, kind)) WITHOUT ROWID;
INSERT INTO stored VALUES('e929708a070b573220adbd4dfbca4a9b','bytes',33);
INSERT INTO stored VALUES('e929708a070b573220adbd4dfbca4a9b','memories',1);
INSERT INTO stored VALUES('e929708a070b573220adbd4dfbca4a9b','personas',1);
INSERT INTO stored VALUES('e929708a070b573220adbd4dfbca4a9b','spaces',1);
PRAGMA writable_schema=OFF;
COMMIT;
PRAGMA user_version = 1;
