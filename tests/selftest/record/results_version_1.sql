-- A database as version 1 wrote it. Every later release must open it, so it never changes.
PRAGMA application_id = 1162365260;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE results (
            run INTEGER NOT NULL REFERENCES runs,
            name TEXT NOT NULL,
            part INTEGER NOT NULL,
            status TEXT NOT NULL,
            count INTEGER,
            error REAL,
            memory INTEGER,
            program_hash TEXT,
            conditions INTEGER REFERENCES shared,
            origin INTEGER REFERENCES shared,
            operators INTEGER REFERENCES shared,
            reference INTEGER REFERENCES shared,
            comparison TEXT,
            details TEXT NOT NULL
        );
INSERT INTO "results" VALUES(1,'test_a.py::test_net',1,'regressed',1100000,0.0,42000,'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa',2648017547516074538,-8791162871374901145,-6747452712105926297,-82795930008103911,'{"outcome":"regressed","findings":[["latency",true,"latency +10%: 1,000,000 -> 1,100,000 instructions (limit 1.00%)"]],"change":0.10000000000000009,"limit":0.01,"moved":["cortex_m::quantized_conv2d.out in conv: +12%, 800,000 -> 900,000"],"differences":["commit: c000eeeeee -> c001eeeeee","seed: none -> 7"]}','{"test":"test_a.py::test_net","seconds":0.0,"seed":7,"model":"Net","flow":"cmsis-nn","delegated":["aten::convolution"],"fallback":["aten::_softmax"],"repetitions":1,"spread":0.0,"operator_counts":[900000,200000],"memory":{"planned":40000,"method":2000},"resends":0,"matched":true,"error_unit":"lsb"}');
CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            started TEXT NOT NULL,
            board TEXT NOT NULL,
            details TEXT NOT NULL
        );
INSERT INTO "runs" VALUES(1,'53e92e58f26c428f9cbe19112918bfd4','2026-01-02T02:00:00+00:00','qemu-m33','{"commit":"c001eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee","baseline":"baseline.toml","finished":"2026-01-02T02:00:00+00:00","exit_status":1,"steps":{"flash":1},"vanished":["test_gone"]}');
CREATE TABLE shared (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "shared" VALUES(-8791162871374901145,'{"bench":"bench-1","image_hash":"bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb","image_flash_bytes":200000,"image_ram_bytes":90000,"versions":{"executorch":"1.5.1"}}');
INSERT INTO "shared" VALUES(-6747452712105926297,'[["cortex_m::quantized_conv2d.out","conv","cmsis-nn",""],["aten::_softmax.out","head","portable",""]]');
INSERT INTO "shared" VALUES(-82795930008103911,'{"source":{"board":"qemu-m33","unit":"instructions","clock_hz":0,"placement":"pools in RAM","date":"2026-01-01","commit":"c000eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee","bench":"bench-1","image":"bbbbbbbbbbbb","versions":{"executorch":"1.5.1"}},"flow":"cmsis-nn","program":"aaaaaaaaaaaa","count":1000000,"noise":0.0,"error":0.0,"error_unit":"lsb","error_noise":0.0,"delegated":["aten::convolution"],"fallback":["aten::_softmax"],"memory":{"planned":40000,"method":2000},"operators":{"cortex_m::quantized_conv2d.out in conv":800000,"aten::_softmax.out in head":200000}}');
INSERT INTO "shared" VALUES(2648017547516074538,'["qemu-m33","instructions",0,"pools in RAM"]');
CREATE INDEX results_by_run ON results (run, name);
COMMIT;
