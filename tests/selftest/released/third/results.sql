PRAGMA application_id = 1162365260;
PRAGMA user_version = 3;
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
INSERT INTO "results" VALUES(1,'test_it.py::test_net',1,'passed',77540,1.1920928955078125e-07,5429,'d5584f070a71ea8b1f484852277cd02b976d63bb9230d3eae2872c6431a49fbf',-8132422456067533190,3758340368052531049,2843267156562864497,NULL,'{"outcome":"new"}','{"test":"test_it.py::test_net","seconds":6.7536,"seed":2891233627,"model":"Linear","flow":"float","repetitions":1,"spread":0.0,"operator_counts":[66182,1556],"memory":{"program":2976,"input":44,"planned":1472,"method":760,"temp":177},"resends":0,"log":"I cpuinfo_utils.cpp:71 Reading file /sys/devices/soc0/image_version\nI cpuinfo_utils.cpp:87 Failed to open midr file /sys/devices/soc0/image_version\nI cpuinfo_utils.cpp:100 Reading file /sys/devices/system/cpu/cpu0/regs/identification/midr_el1\nI cpuinfo_utils.cpp:109 Failed to open midr file /sys/devices/system/cpu/cpu0/regs/identification/midr_el1\nI cpuinfo_utils.cpp:125 CPU info and manual query on # of cpus dont match.\n","matched":true,"error_unit":"abs","metrics":{"program_bytes":2976.0,"load":105439.0,"mse":1.948441407620858e-15,"snr_db":142.56671379522675,"cosine":0.9999999999999973},"count_of":"warm call","kernels":{"aten::addmm.out":0,"aten::permute_copy.out":0}}');
INSERT INTO "results" VALUES(2,'test_it.py::test_net',1,'regressed',49933,2.384185791015625e-07,31349,'0b63eae8dbc2559ab2865a04e7745eef35974c4d2002b8395f90ded91c31f9f3',-8132422456067533190,3758340368052531049,-1685775708643571562,-5929726819641464575,'{"outcome":"regressed","findings":[["memory",true,"program memory +435%: 2,976 -> 15,936 bytes (limit 1.00%)","program","program memory +435%"],["memory",true,"planned memory +880%: 1,472 -> 14,432 bytes (limit 1.00%)","planned","planned memory +880%"]],"differences":["program: d5584f070a71 -> 0b63eae8dbc2"],"unchecked":["times in ns are too noisy to gate on (--gate-native does so all the same)"],"growth":["program size +435%: 2,976 -> 15,936 bytes"]}','{"test":"test_it.py::test_net","message":"Worse than its last result: program memory +435%: 2,976 -> 15,936 bytes (limit 1.00%)\n  planned memory +880%: 1,472 -> 14,432 bytes (limit 1.00%)\n  program size +435%: 2,976 -> 15,936 bytes\n  differs in program: d5584f070a71 -> 0b63eae8dbc2\nWhat to do: If this is intended, do nothing: the next night compares with this one.","seconds":8.7819,"seed":2891233627,"model":"Linear","flow":"float","repetitions":1,"spread":0.0,"operator_counts":[36186,5414],"memory":{"program":15936,"input":44,"planned":14432,"method":760,"temp":177},"resends":0,"log":"I cpuinfo_utils.cpp:71 Reading file /sys/devices/soc0/image_version\nI cpuinfo_utils.cpp:87 Failed to open midr file /sys/devices/soc0/image_version\nI cpuinfo_utils.cpp:100 Reading file /sys/devices/system/cpu/cpu0/regs/identification/midr_el1\nI cpuinfo_utils.cpp:109 Failed to open midr file /sys/devices/system/cpu/cpu0/regs/identification/midr_el1\nI cpuinfo_utils.cpp:125 CPU info and manual query on # of cpus dont match.\n","matched":true,"error_unit":"abs","metrics":{"program_bytes":15936.0,"load":78848.0,"mse":2.8900840052351483e-15,"snr_db":142.54496234873625,"cosine":0.9999999999999973},"cause":{"kind":"regression","culprit":"unknown","stage":"compare"},"count_of":"warm call","kernels":{"aten::addmm.out":0,"aten::permute_copy.out":0}}');
CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            started TEXT NOT NULL,
            board TEXT NOT NULL,
            details TEXT NOT NULL
        );
INSERT INTO "runs" VALUES(1,'6c0046d44e6f444bb9e9817255bdb83e','2027-01-01T23:01:41.568+00:00','native','{"host":"lab","arguments":"--require-board --hil-profile --hil-sanitize --gate-history --hil-all-cores --hil-audit-cache --results=hil-results --junitxml=hil-results/boards/default/junit.xml -n0 -q","finished":"2027-01-01T23:01:50.603+00:00","exit_status":0,"steps":{"compile":1,"upload":2},"gated_on_history":true,"is_benchmark":false,"needs_results":true,"selection":{"paths":["."],"narrowed":false},"project":"/project","repeat_arguments":["--board=native","--hil-profile","--hil-sanitize","--hil-audit-cache","-q"],"held_to_nights":true,"cut_short":false,"other_failures":0}');
INSERT INTO "runs" VALUES(2,'0de30ed55e264bd495c9bd410ca6b9e4','2027-01-01T23:01:56.945+00:00','native','{"host":"lab","arguments":"--require-board --hil-profile --hil-sanitize --gate-history --hil-all-cores --hil-audit-cache --results=hil-results --junitxml=hil-results/boards/default/junit.xml -n0 -q","finished":"2027-01-01T23:02:07.899+00:00","exit_status":1,"steps":{"compile":1,"upload":2},"troubles":["1 regression"],"gated_on_history":true,"is_benchmark":false,"needs_results":true,"selection":{"paths":["."],"narrowed":false},"project":"/project","repeat_arguments":["--board=native","--hil-profile","--hil-sanitize","--hil-audit-cache","-q"],"held_to_nights":true,"cut_short":false,"other_failures":0}');
CREATE TABLE shared (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "shared" VALUES(-8132422456067533190,'["native","ns",1000000000,"host memory"]');
INSERT INTO "shared" VALUES(-5929726819641464575,'{"source":{"board":"native","unit":"ns","clock_hz":1000000000,"placement":"host memory","date":"2027-01-01","commit":"","bench":"native","image":"5c07ff416967","versions":{"executorch":"1.5.1","executorch_commit":"3b60683923245cf472b7323426920e15623ba361","flatbuffers":"25.2.10","numpy":"2.1.3","runtime":"1.5.1","runtime_hash":"a571b46e4dc2d55b","runtime_options":"-O3","toolchain":"GNU 12.2.0","torch":"2.13.0+cpu","torchao":"0.18.0"}},"flow":"float","program":"d5584f070a71","seed":2891233627,"count":77540,"noise":0.1,"error":1.1920928955078125e-07,"error_unit":"abs","error_noise":0.0,"memory":{"program":2976,"input":44,"planned":1472,"method":760,"temp":177},"operators":{"aten::permute_copy.out":66182,"aten::addmm.out":1556},"metrics":{"program_bytes":2976.0,"load":105439.0},"kernels":{"aten::addmm.out":0,"aten::permute_copy.out":0}}');
INSERT INTO "shared" VALUES(-1685775708643571562,'[["aten::permute_copy.out","","portable","float32[400,8] -> float32[8,400]"],["aten::addmm.out","","portable","float32[400], float32[1,8], float32[8,400] -> float32[1,400]"]]');
INSERT INTO "shared" VALUES(2843267156562864497,'[["aten::permute_copy.out","","portable","float32[40,8] -> float32[8,40]"],["aten::addmm.out","","portable","float32[40], float32[1,8], float32[8,40] -> float32[1,40]"]]');
INSERT INTO "shared" VALUES(3758340368052531049,'{"bench":"native","image_hash":"5c07ff4169678d4b","image_flash_bytes":57238,"image_ram_bytes":478348777,"versions":{"executorch":"1.5.1","executorch_commit":"3b60683923245cf472b7323426920e15623ba361","flatbuffers":"25.2.10","numpy":"2.1.3","runtime":"1.5.1","runtime_hash":"a571b46e4dc2d55b","runtime_options":"-O3","toolchain":"GNU 12.2.0","torch":"2.13.0+cpu","torchao":"0.18.0"}}');
CREATE INDEX results_by_run ON results (run, name);
COMMIT;
