#ifndef PAWL_TOOLS_PAWL_REPORT_STYLE_H_
#define PAWL_TOOLS_PAWL_REPORT_STYLE_H_

#include <string_view>

namespace pawl::report {

// A class names a colour, --c, and another says what is painted with it.
inline constexpr std::string_view kStyle = R"css(
:root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1b2230;--soft:#5d6778;
--rule:#e4e7ec;--blue:#2463d6;--orange:#e07412;--green:#14855b;--red:#d42f35;--amber:#d99a00;
--violet:#7a45cf;--whole:#dde1e8;--shard:#c3e5dc;--worker:#cddef9;--replay:#d5c1f5}
@media (prefers-color-scheme:dark){:root{--page:#11151c;--card:#1a202a;--ink:#e6e9ef;--soft:#9aa5b5;
--rule:#2c3441;--blue:#6ba1ff;--orange:#f59a45;--green:#41bf8f;--red:#ff6b6f;--amber:#f0bd3c;
--violet:#b592f5;--whole:#39424f;--shard:#23504a;--worker:#2a4168;--replay:#54407d}}
*{box-sizing:border-box;margin:0}
body{max-width:1170px;margin:auto;padding:22px 24px;background:var(--page);color:var(--ink);
font:14px/1.4 system-ui,"Segoe UI",Roboto,"Liberation Sans",Arial,sans-serif;overflow-wrap:anywhere}
main{display:grid;grid-template-columns:repeat(2,minmax(0,1fr));gap:12px;margin:14px 0}
header{display:flex;flex-wrap:wrap;align-items:baseline;gap:2px 14px}
header>p{margin-left:auto}
h1{font-size:23px}
h2{font-size:15px}
small,.legend,.remark,footer,body>header>p,dt,th{color:var(--soft);font-size:12.5px;font-weight:400}
h2 small{margin-left:4px}
b{color:var(--ink);font-weight:600}
#state{align-self:center;padding:2px 11px;border-radius:12px;background:var(--c);color:var(--card)}
section,dl>div{padding:12px 16px;background:var(--card);border:1px solid var(--rule);border-radius:8px}
.wide{grid-column:1/-1}
@media (max-width:760px){section{grid-column:1/-1}}
dl{display:flex;flex-wrap:wrap;gap:12px}
dl>div{flex:1 1 auto;max-width:100%}
#faults{flex:4 1 120px}
dd{font-size:21px;font-weight:600}
dd+dd{max-width:330px;color:var(--soft);font-size:12.5px;font-weight:400}
code{display:block;width:16.5ch;min-height:29px;font:600 13px/14.5px ui-monospace,Menlo,Consolas,"Liberation Mono",monospace}
#cause{border-color:var(--red)}
#cause>p,td:last-child{white-space:pre-wrap}
.remark{padding:8px 0}
.legend{display:flex;flex-wrap:wrap;gap:0 14px}
i{display:inline-block;width:10px;height:10px;margin-right:5px;border-radius:2px;background:var(--c)}
i.gap{width:0;border-left:1px dashed var(--soft)}
svg{display:block;width:100%;margin-top:4px;overflow:visible}
.icon{display:inline;width:13px;height:13px;margin:0 5px 0 0;vertical-align:-2px}
text{fill:var(--soft);font-size:11.5px}
.x{text-anchor:middle}
.y{text-anchor:end;dominant-baseline:central}
path,circle{fill:var(--c)}
circle{stroke:var(--card)}
.grid{stroke:var(--rule)}
.break{stroke:var(--soft);stroke-dasharray:3 3}
.line{fill:none;stroke:var(--c);stroke-width:1.4;stroke-linejoin:round}
.band{stroke:var(--c);stroke-linejoin:round;opacity:.3}
.area{opacity:.08}
.pale{opacity:.35}
.flag{stroke:var(--c);stroke-width:2}
.mark{stroke:var(--card);stroke-width:1.5;paint-order:stroke}
.training,.joined,.unfinished{--c:var(--blue)}
.evaluation,.unsaved{--c:var(--orange)}
.checkpoint,.finished{--c:var(--green)}
.lost,.failed{--c:var(--red)}
.stall{--c:var(--amber)}
.rollback{--c:var(--violet)}
.left,.stopped,.empty{--c:var(--soft)}
.whole{--c:var(--whole)}
.shard{--c:var(--shard)}
.worker{--c:var(--worker)}
.replay{--c:var(--replay)}
.pull{--c:#58b89c}
.compute{--c:#5a8fe6}
.push{--c:#f2ac5e}
.barrier{--c:#c3c9d4}
table{width:100%;margin-top:4px;border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:4px 18px 4px 0;text-align:left;vertical-align:top}
td{border-top:1px solid var(--rule)}
tr>:nth-child(-n+4){width:1%;white-space:nowrap}
tr>:nth-child(2),tr>:nth-child(3){text-align:right}
tr>:nth-child(5){width:14%}
)css";

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_STYLE_H_
