"""Words by which people introduce a prompt or an output. Layout and faults serve where a language is not listed."""

import re

_PROMPT_LABELS = (
    "user|human|me|prompt|input|instruction|question|query|q|用户|用戶|输入|輸入|问题|問題|提问|问|提示词|ユーザー?|入力|質問|プロンプト|사용자|입력|질문"
    "|프롬프트|benutzer|eingabe|frage|usuario|usuário|entrada|pregunta|pergunta|utilisateur|entrée|domanda|вопрос|запрос|промпт"
)
_OUTPUT_LABELS = (
    "assistant|bot|ai|a|outputs?|response|reply|answer|result|prediction|generated(?: text)?|actual|got"
    "|(?:ai ?)?助手|输出|輸出|回答|回复|答|结果|出力|応答|출력|응답|답변"
    "|ausgabe|antwort|salida|respuesta|saída|resposta|sortie|réponse|risposta|ответ|вывод"
)
_WISH_LABELS = rf"(?:expected|correct|desired|期望|预期|正确)的? ?(?:{_OUTPUT_LABELS}|behaviou?r)?"
LABEL = re.compile(
    rf"(?im)^(?:### |[ \t*_>-]{{0,6}}|\d[.、](?! ))"
    r"(?:(?:my|the|model|chat|actual|sample|generated|final|模型|实际|我的|最终"
    r"|vllm|sglang|ollama|llama\.?cpp|hf|transformers|mlx) ?){0,2}"
    rf"(?:(?P<prompt>{_PROMPT_LABELS})|(?P<output>{_OUTPUT_LABELS})|(?P<wish>{_WISH_LABELS}))"
    r"(?: content| text| asked)?[*_]{0,2}(?: ?[:：]| >|(?:(?<=^用户)|(?<=助手))(?=\n))[*_]{0,2}[ \t]*+"
)
# In a report's prose these head a problem or a query to the maintainers as often as a prompt.
AMBIGUOUS_LABEL = re.compile(
    r"(?i).*behaviou?r|q|a|actual|got|question|问题|問題|質問|질문|frage|pregunta|pergunta|domanda|вопрос|result|结果"
)
OF_THE_MODEL = re.compile(r"(?i)\b(?:model|output|it)\b|模型|输出")
NAMES_AN_ANSWER = re.compile(r"(?i)answer|assistant|response|reply|回答|回复")
ASKING = re.compile(
    r"(?i)\b(?:ask|(?<!system[ -])prompt|input|(?:(?<=I )|(?<=to )|(?<=and )|(?<=then )|^)type\b"
    r"|typ(?:ed|ing)|user(?:'s)? (?:message|turn)|send|sent\b|quer[yi]|question|frag(?!m)|eingabe|eingeb|pregunt"
    r"|pid[oe]\b|escrib|pergunt|demand|chied|vraag|pyta|hỏi|tanya|спр[ао]|запрос|промпт|ввож)"
    r"|问(?!题)|問(?!題)|输入|輸入|(?<!系统)提示词|聞|尋ね|入力|プロンプト|물어|물으|질문|입력"
)
ANSWERING = re.compile(
    r"(?i)\b(?:output|respon|repl[yi]|answer|print|emit|produc|generat|return|result|stops|stall|freez|hang|stuck"
    r"|(?:(?<=model )|(?<=bot ))(?:says|said|writes|wrote)\b|get\b|got\b|actual|comes? out|leads to"
    r"|ausgabe|antwort|ergebnis|salida|respuesta|saída|respost|sortie|répon|rispost"
    r"|ответ|вывод|выда|результат)|输出|輸出|回答|回复|返回|结果|生成|卡|出力|応答|返答|結果|止ま|출력|응답|답변|결과"
)
# Of those, the words that people use of little else than a model's text.
OF_A_REPLY = re.compile(
    r"(?i)output|respon|repl[yi]|answer|generate[ds]|completion|prints|(?:model|bot) (?:sa|wr)|content"
    r"|[^\0-\x7f]{2}|ausgabe|antwort|sa[lí]|sortie"
)
WISHING = re.compile(
    r"(?i)(?<!as )(?<!with )(?<!un)(?:expect|desired)|ground.truth|\bshould|supposed to|期望|(?<!符合)预期|期待|应该"
    r"|기대|erwart|esperad|attendu|attes[oa]|ожида"
)
# What follows such a line is no reply, though a log may hold one.
OF_THE_SET_UP = re.compile(
    r"(?i)\blogs?\b|日志|environment|环境|system info|pip |collect.env|nvidia-smi|config(?!ured)|reproduc|data ?set"
    r"|数据|` output|\bprompt (?:ends|starts|begins) with|\b(?:rendered|formatted|templated) prompt(?: is)?\W*$"
    r"|(?:settings?|param\w*|template|format\w*(?: as)?|command|code|script|error|traceback"
    r"|参数|代码|命令|报错)"
    r"\W{0,4}(?:is|are|如下|as follows)?\W*$"
)
# Words that describe a reply, where others would be the reply.
DESCRIBING = re.compile(
    r"(?i)\b(?:should|model|output|respon\w+|repl\w+|answer|text|result|same|similar|coherent|normal\w*|correct\w*"
    r"|valid|proper\w*|sensible|reasonable|meaningful|readable|works?|generat\w+|tokens?|none|n/a|tool\w*|garb\w+"
    r"|gibberish|nonsense|empty|blank|nothing|error|see|it|attach\w*|screenshots?)\b|正常|应|输出|回答|一致|如[下图]"
)
WORKING = re.compile(
    r"(?i)(?<![/\\=-])\b(?:(?<!your )(?<!great )(?<!hard )work(?:s|ed)?(?!/)"
    r"|(?<!am )(?<!'m )working(?! dir)|fine(?![- ]?tun)"
    r"|good|decent|proper|reasonable|flawless(?:ly)?|ok|okay|correct(?:ly)?|normal(?:ly)?|coherent"
    r"|(?<!as )well|properly|perfect(?:ly)?|as expected|fix(?:es|ed)|helps)\b|正常|正确|很好|理想|是对的|✅"
    r"|(?:\bis|'s|\bare|\bwas) (?:right\b(?! (?:now|after|before|there|here))|what I want)"
    r"|^\W*for comparison|for comparison\W*$"
    r"|\bafter (?:a |the )?(?:downgrad|revert|roll)[^,:]{0,30}:$"
)
NO_FAULT = re.compile(
    r"(?i)\b(?:no|without) (?:such |any )?(?:issue|problem)"
    r"|(?:not|n't) (?:happen|occur|appear|(?:have|see|do) th|do it)"
    r"|(?<!not )(?<!n't )\b(?:fix|(?:re)?solv)e[sd] (?:it|th)"
    r"|(?<!not )(?<!n't )(?<!be )\b(?:fix|(?:re)?solv)ed (?:by|with)\b"
    r"|(?:goes|went) away|(?:problem|issue|it) (?:disappear|is gone)"
    r"|没有?(?:这个|任何)?问题|不会(?:出现|输出)|就好了"
)
# A section on a fix, or on what the fault is compared with, up to the next heading.
REMEDY = re.compile(
    r"(?im)^(?:#{2,6} |\*\*)(?!.{0,80}(?:\bno|n't|fail|tried|attempt|尝试))"
    r"[^\n*]{0,60}?(?:\b(?:fix|workarounds?|solution|reference|works)\b|解决)(?!.*\s*_No response_)"
    r"(?>.*(?:\n(?!#{2,6} |\*\*).*)*)"
)
# Where a fine-tune was tried, before it was exported.
IN_ANOTHER_PLACE = re.compile(r"(?i)web.?ui|notebook|colab|during training|训练时")
OF_ANOTHER_MODEL = re.compile(r"(?i)\b(?:original|base|other) models?\b|(?:原始?|其[他它]|基座)模型")
UNCHANGED = r"\bstill\b(?! work)|\bsame (?:issue|problem|error)|\bpersists|\bno luck|仍然|依然"
FAILING = re.compile(
    r"(?i)(?:\bnot?|n't|never|no longer|stop(?:s|ped))\b(?: \w+)? ?"
    r"(?:work|good|correct|coherent|normal|proper|right|help|fix|(?:re)?solve|stop|end|in\b|with\b|on\b|under|$)"
    r"|\b(?:broke|break|fail|garb|gibberish|nonsens|wrong|bad|incorrect|incoherent|abnormal|loop"
    r"|repe[at](?!\w*[ _-]penalt)|junk|nois|worse"
    r"|empty|corrupt|crash|hang|weird|strange|random|endless|degrad|differ|unexpected|bug"
    r"|no effect|ineffective|poor|inaccura|inconsisten|meaningless|senseless|unstable|erroneous"
    r"|that is off\b|drops to)"
    rf"|\b(?:only|this|it) (?:happens|occurs)|\bsince (?:\S+ )?v?\d+\.\d|{UNCHANGED}"
    r"|胡说|胡言|不正[常确]|不太?理想|不对|不行|不生效|[没无]有?效果|(?:无法|不能|未能)正[常确]|乱|异常|错|重复|变差|有问题|答非所问|❌"
)
# What a report says of its symptom, by the names of the signs in `suspects`.
SYMPTOMS = {
    "collapse": r"""(?<![a-z!])!{4}|!{6}|是！{3}|["'“`]!|<(?:pad|unk)>|\b(?:pad|unk)\w* tokens|(?<!\w)([a-z1-9])\1{5}"""
    r"|exclamation|叹号|\bNaN\b|only prints|JSON compliant",
    "garbage": r"garb|gibberish|nonsens|junk|nois|(?:in|non-?)coherent|meaningless|senseless|corrupt"
    r"|random (?:char|tok|text|word)|乱",
    "loop": r"repe[at](?!\w*[ _-]penalt)|degenerat|\bloop|over and over|重复|复读|循环|绕圈|好几遍",
    "runs-on": r"(?:never|not|n't) (?:stop|end)|endless|keeps (?:on )?(?:generating|going)|<\|im_start\|>|停不|不停"
    r"|(?:never|not|n't|fails? to) (?:generat|produc|emit|output|predict)\w* (?:an? |the |any )?"
    r"`?(?:eos|end.of|stop tok)|non-?stop|(?:continues?|go(?:es)? on) indefinitely|(?:不会|无法|不能)(?:停|结束)",
    "cut-short": r"(?<!never )stops generating|(?:reply|output|response)s? (?:is |are |gets? )?(?:cut|truncat)|被截断",
    "empty": r"\bempty|\bblank|nothing|\bno (?:output|response|reply)|为空|空[值白]",
    "worse": r"worse|wrong|incorrect|degrad|disagree|differen|ignores|drops|no effect|变差|不一致|不对",
    "no-effect": r"no effect|(?:do(?:es|ing)?|did|learn\w+) nothing|(?:not|n't) (?:be(?:ing)? )?(?:appl|learn)"
    r"|is ignored|base.model(?:'s)? (?:answer|repl|respon|output)|(?:like|as|to) the base|identical"
    r"|[没无]有?效果|[不没未]生效|和原.{0,4}一样",
    "markers": r"(?:raw|special|control) (?:tags|tokens)|<\|\w+\|>|<(?:start|end)_of_turn>|\[/?INST\]",
    "merged": r"(?<![a-z])merg(?:e|ing)|\bfus(?:e|ed|ing) (?:the )?(?:model|adapter)|合并",
    "stall": r"\b(?:stall|freez|froze|hangs?\b|stuck|pause)|卡[住顿死]|止ま|멈",
    "bytes": r"\ufffd|broken char",
    "long": r"\blong(?:er)? (?:prompt|context|input|conv)|after (?:\w+ ){1,3}(?:turns|tokens|messages)|长文本|上下文",
    "concurrent": r"(?<!\bno )(?<!without )(?<!non-)(?:concurren|simultaneous|(?:multiple|several|parallel) requests)"
    r"|(?<![无不非])并发",
    "parallel": r"(?:(?:tensor|pipeline).parallel\w*(?:.size)?|\btp) ?(?:> ?1|[= ]{1,3}[2-8])|多卡",
    "jinja": r"chat.?template|jinja|multi.?(?:turn|round)|after (?:a |the )?tool (?:call )?(?:result|response)",
    "tools": r"with tools\b(?!/)|tool.?call|function.?call|tool name|工具调用",
    "reasoning": r"</?think>|reasoning_content",
    "tuned": r"\btun(?:ed|ing)|fine-?tun|lora|\b(?:sft|dpo|grpo)\b|after training|微调",
}
# A text with none of these, and no model, version or output, is not about generation.
OF_GENERATION = re.compile(
    r"(?i)model|llm|\bbot\b|chat|token|prompt|output|repl[yi]|respon|answer|generat|inferen"
    r"|garb|gibberish|nonsens|repe[at]|[^\0-ӿ -⁯]{4}"
    r"|ausgabe|antwort|salida|respuesta|sortie|répon|модел|ответ"
)
STALLING = re.compile(SYMPTOMS["stall"], re.IGNORECASE)
# Headings of an issue form's fields that never hold the symptom.
OF_A_FORM = re.compile(
    r"(?i)[#* ]*(?:(?:问题)?类型|type|os|[gc]pu|.*version|.*版本|model series|what are the models used|who can help"
    r"|(?:which )?operating systems?|ggml backends|hardware|models|system info|pip freeze|reminder|checklist"
    r"|prerequisites?|先决条件)[?:* ]*"
)
QUOTATION = re.compile(
    r""""([^"\n]{2,2000})"|“([^“”\n]{2,2000})”|「([^「」\n]{2,2000})」|『([^『』\n]{2,2000})』"""
    r"|« ?([^«»\n]{2,2000}?) ?»"
    r"""|„([^„“”\n]{2,2000})[“”]|`([^`\n]{2,2000})`|(?<![A-Za-z0-9])['‘]([^'‘’\n]{2,2000})['’](?![A-Za-z0-9])"""
)
# What follows is the other side of a comparison.
THAN = (
    r"\bcompared (?:to|with)|\bthan(?: in| on| with)?|\bunlike|相比于?"
    r"|\b(?:far|differ\w*|deviat\w+|inconsistent|disagrees?) (?:from|with)"
)
REPLY_HEADER = (
    r"(?:<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model|\[/INST\]|<｜Assistant｜>"
    r"|<\|assistant\|>)"
)
# It judges the run above it, and not the one below.
LOOKS_BACK = re.compile(r"(?i)\s*(?:that|I g[eo]t (?!.*\b(?:this|the following)\b).*[^:：]$)")
INSTEAD = re.compile(r"(?i)\b(?:but|actual\w*|instead)\b|但|实际")
COMMENTED_OUT = re.compile(r"#[ \t]*+(?:[\w.]++ ?=|(?:model|path|[a-z]++_\w++):)[^\n]*+")
# As Python prints a text, or a batch of one.
PRINTED = re.compile(r"""\[?(['"])((?>(?:(?!\1)[^\\\n]|\\.)*))\1\]?\s*""")
