-- A run on qemu-m33 as release 0.1.0 recorded it. It never changes.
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
INSERT INTO "results" VALUES(1,'test_sweep.py::test_sweep',1,'passed',4770,5.9604644775390625e-08,1867,'aa99db6e7a54174b86b952c9440461b224aa01638cd3463665d936117a2eb2d1',2725880807638964119,5776448027077639757,326865064901411016,NULL,NULL,'{"test":"test_sweep.py::test_sweep","seconds":24.0894,"seed":2868589812,"model":"n64","flow":"float","repetitions":1,"spread":0.0,"operator_counts":[4699],"memory":{"program":896,"input":264,"planned":512,"method":156,"temp":39},"resends":0,"matched":true,"error_unit":"abs","metrics":{"mse":6.938893902637657e-17,"snr_db":155.89247832177654,"cosine":1.0}}');
INSERT INTO "results" VALUES(1,'test_sweep.py::test_sweep #2',2,'passed',17760,5.9604644775390625e-08,4171,'070a18679217eb6cb2f1b8f76682ddca49373172cb26b6c272aeabe2485bd261',2725880807638964119,5776448027077639757,-3770536299005689968,NULL,NULL,'{"test":"test_sweep.py::test_sweep","seconds":24.0894,"seed":2868589812,"model":"n256","flow":"float","repetitions":1,"spread":0.0,"operator_counts":[17689],"memory":{"program":896,"input":1032,"planned":2048,"method":156,"temp":39},"resends":0,"matched":true,"error_unit":"abs","metrics":{"mse":1.734723475659414e-17,"snr_db":161.9064542017486,"cosine":0.9999999999999998}}');
INSERT INTO "results" VALUES(1,'test_sweep.py::test_one[float]',1,'passed',11567,8.94069671630859375e-08,3345,'a993252e5c4c995bba1d914994e5d1f39e147225ab6005e86e0674207268661f',2725880807638964119,5776448027077639757,-27866364173646856,NULL,NULL,'{"test":"test_sweep.py::test_one[float]","seconds":0.661,"seed":3516875092,"model":"fc","flow":"float","repetitions":1,"spread":0.0,"operator_counts":[9158,2354],"memory":{"program":2080,"input":76,"planned":608,"method":488,"temp":93},"resends":0,"matched":true,"error_unit":"abs","metrics":{"mse":2.7200464108290135e-15,"snr_db":136.79287522650563,"cosine":0.9999999999999934}}');
INSERT INTO "results" VALUES(1,'test_sweep.py::test_one[int8]',1,'passed',32527,0.0,6288,'534cbe1727a7173746ae4db4d0a74d759321674f16207c81db7e6846ad92391d',2725880807638964119,5776448027077639757,4551619221546594098,NULL,NULL,'{"test":"test_sweep.py::test_one[int8]","seconds":1.3957,"seed":984463461,"model":"fc","flow":"int8","repetitions":1,"spread":0.0,"operator_counts":[15690,2847,482,9158,2349,1603,423],"memory":{"program":3456,"input":76,"planned":1088,"method":1540,"temp":128},"resends":0,"matched":true,"error_unit":"lsb","metrics":{"mse":0.0,"snr_db":400.0,"cosine":1.0}}');
INSERT INTO "results" VALUES(1,'test_sweep.py::test_one[cmsis-nn]',1,'passed',2084,0.0,3541,'a32f993fea21db709b6161692486c9fa058f5f9150770881462186546ab5e222',2725880807638964119,5776448027077639757,3847846002308014281,NULL,NULL,'{"test":"test_sweep.py::test_one[cmsis-nn]","seconds":5.0701,"seed":2730782718,"model":"fc","flow":"cmsis-nn","delegated":["cortex_m::quantized_linear.out"],"repetitions":1,"spread":0.0,"operator_counts":[552,1107,386],"memory":{"program":2336,"input":76,"planned":80,"method":884,"temp":165},"resends":0,"matched":true,"error_unit":"lsb","metrics":{"mse":0.0,"snr_db":400.0,"cosine":1.0}}');
CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            started TEXT NOT NULL,
            board TEXT NOT NULL,
            details TEXT NOT NULL
        );
INSERT INTO "runs" VALUES(1,'7fb0462b36d94a96b2078d019e4a5395','2026-12-25T15:51:55.799+00:00','qemu-m33','{"host":"vm","arguments":"-q --board qemu-m33 --hil-profile","finished":"2026-12-25T15:52:27.209+00:00","exit_status":0,"steps":{"compile":5,"upload":10}}');
CREATE TABLE shared (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "shared" VALUES(-3770536299005689968,'[["aten::sigmoid.out","","portable","float32[256] -> float32[256]"]]');
INSERT INTO "shared" VALUES(-27866364173646856,'[["aten::permute_copy.out","","portable","float32[8,16] -> float32[16,8]"],["aten::addmm.out","","portable","float32[8], float32[1,16], float32[16,8] -> float32[1,8]"]]');
INSERT INTO "shared" VALUES(326865064901411016,'[["aten::sigmoid.out","","portable","float32[64] -> float32[64]"]]');
INSERT INTO "shared" VALUES(2725880807638964119,'["qemu-m33","instructions",0,"code in emulated flash, pools in RAM"]');
INSERT INTO "shared" VALUES(3847846002308014281,'[["cortex_m::quantize_per_tensor.out","","cmsis-nn","float32[1,16] -> int8[1,16]"],["cortex_m::quantized_linear.out","","cmsis-nn","int8[1,16], int8[8,16], int32[8] -> int8[1,8]"],["cortex_m::dequantize_per_tensor.out","","cmsis-nn","int8[1,8] -> float32[1,8]"]]');
INSERT INTO "shared" VALUES(4551619221546594098,'[["quantized_decomposed::dequantize_per_channel.out","","portable","int8[8,16], float32[8], int64[8] -> float32[8,16]"],["quantized_decomposed::quantize_per_tensor.out","","portable","float32[1,16] -> int8[1,16]"],["quantized_decomposed::dequantize_per_tensor.out","","portable","int8[1,16] -> float32[1,16]"],["aten::permute_copy.out","","portable","float32[8,16] -> float32[16,8]"],["aten::addmm.out","","portable","float32[8], float32[1,16], float32[16,8] -> float32[1,8]"],["quantized_decomposed::quantize_per_tensor.out","","portable","float32[1,8] -> int8[1,8]"],["quantized_decomposed::dequantize_per_tensor.out","","portable","int8[1,8] -> float32[1,8]"]]');
INSERT INTO "shared" VALUES(5776448027077639757,'{"bench":"qemu-m33","image_hash":"3f69670805a1536d","image_flash_bytes":1119873,"image_ram_bytes":9631324,"versions":{"executorch":"1.5.1","flatbuffers":"25.2.10","numpy":"2.1.3","runtime":"1.5.0","toolchain":"GNU 12.2.1","torch":"2.13.0+cpu","torchao":"0.18.0"}}');
CREATE INDEX results_by_run ON results (run, name);
COMMIT;
