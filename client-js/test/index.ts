// The tests share one process, which is quicker than starting one for each file.
import "./scenarios.test.js";
import "./freshness.test.js";
import "./tags.test.js";
import "./verify.test.js";
import "./cache.test.js";
import "./next.test.js";
