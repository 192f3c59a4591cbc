"""The built-in table of Japanese characters that look alike. It is model-written, and not drawn from OCR errors."""

_KANA_AND_KANJI = """
ー一 カ力 ロ口 エ工 ニ二 タ夕 ト卜 ハ八 チ千 オ才 ミ三 ヒ匕 ナ十 ム厶
"""
_KANA = """
ソン シツ クケ クタ ウワ ワフ コユ ユエ スヌ スマ アマ チテ ラヲ ルレ ノメ ナメ
ぬめ ねれわ るろ はほ さち さき いり あお ばぼ
へヘ べベ ぺペ りリ
"""
_SMALL_KANA = """
っつ ゃや ゅゆ ょよ ッツ ャヤ ュユ ョヨ ァア ィイ ゥウ ェエ ォオ ヶケ
"""
_VOICING_MARKS = """
かが きぎ くぐ けげ こご さざ しじ すず せぜ そぞ ただ ちぢ つづ てで とど はばぱ ひびぴ ふぶぷ へべぺ ほぼぽ
カガ キギ クグ ケゲ コゴ サザ シジ スズ セゼ ソゾ タダ チヂ ツヅ テデ トド ハバパ ヒビピ フブプ ヘベペ ホボポ ウヴ
"""
_KANJI = """
未末 土士 人入 日曰 日目 日白 白自 目自 大犬太 天夭 千干 干于 王玉 己已 刀力 午牛 右石 木本 休体 貝見 貝具 白百
失矢 九丸 水氷永 由甲申 田由 間問 開閉 聞間 待持特 情清 晴睛 鳥烏島 辛幸 治冶 官宮 料科 績積 識織職 議義 講構
検険験 測側 像象 微徴 復複 減滅 崇祟 萩荻 遣遺 緑縁 綱網 堀掘 侯候 壁璧 挙拳 宜宣 爪瓜 陸睦 薄簿 哀衰 因困
思恩 考老 若苦 季李 各名 住往 仕任 全金 会合 今令 東束 車東 内丙 方万 反友 史吏 旬句 存在 動勤 語話 険倹 径経
技枝 村材 札礼 折析 板坂 項頂 輪輸 員貝 責貴 実美
"""

_GROUPS = (_KANA_AND_KANJI + _KANA + _SMALL_KANA + _VOICING_MARKS + _KANJI).split()

LOOK_ALIKES = {
    character: sorted({other for group in _GROUPS if character in group for other in group} - {character})
    for character in "".join(_GROUPS)
}
